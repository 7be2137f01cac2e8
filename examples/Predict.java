// Calls a Shadowserve endpoint with the JDK alone (11 or later):
//   java examples/Predict.java http://127.0.0.1:3000
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;

public class Predict {
    private static final HttpClient CLIENT = HttpClient.newHttpClient();

    static String post(String url, String json, String key) throws Exception {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url))
                .timeout(Duration.ofSeconds(30))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(json));
        if (key != null) {
            request.header("Authorization", "Bearer " + key);
        }
        HttpResponse<String> reply = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200) {
            throw new IllegalStateException(reply.statusCode() + ": " + reply.body());
        }
        return reply.body();
    }

    public static void main(String[] arguments) throws Exception {
        String endpoint = (arguments.length > 0 ? arguments[0] : "http://127.0.0.1:3000") + "/v1/endpoints/deposits";
        String row = "{\"id\": \"java-1\", \"features\": {\"age\": 41, \"balance\": 1200, \"campaign\": 1,"
                + " \"pdays\": -1, \"previous\": 0, \"job\": \"retired\", \"marital\": \"single\","
                + " \"education\": \"tertiary\", \"housing\": \"no\", \"loan\": \"no\","
                + " \"contact\": \"cellular\", \"poutcome\": \"unknown\"}}";
        System.out.println(post(endpoint + "/predict", row, System.getenv("PREDICT_KEY")));

        // Later, when the outcome is known:
        String labels = "{\"labels\": [{\"id\": \"java-1\", \"label\": \"yes\"}]}";
        System.out.println(post(endpoint + "/labels", labels, System.getenv("LABEL_KEY")));
    }
}
