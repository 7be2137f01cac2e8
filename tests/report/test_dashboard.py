import httpx

from .. import lending
from ..support import Gateway, eventually, run, write_service


def test_the_dashboard_shows_every_endpoint_and_leads_to_its_report(visit, project):
    write_service(project, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1"}]')
    write_service(project, "broken", 'champion: {model: "plain:1"}\n"<b>bold</b>": 1')
    rows, labels = lending.applicants(4000, seed=3)
    rows["age"] += 30
    calls = [{"id": str(at), "features": row} for at, row in enumerate(lending.as_requests(rows))]
    with Gateway(project) as gateway, Gateway(project, command=("shadowserve", "ui"), probe="/") as ui:
        gateway.batch("loans", [call | {"time": "2025-01-01"} for call in calls[:3000]] + calls[3000:])
        gateway.label("loans", {str(at): str(label) for at, label in enumerate(labels[:3600])})
        run("evaluate", "loans", cwd=project)
        run("monitor", cwd=project, status=1)
        assert gateway.metric("alert", endpoint="loans", rule="drift", subject="age") == 1
        eventually(lambda: "≤" in ui.client.get("/endpoints/loans/line").text)

        page = visit(ui.url + "/", own=ui.url)
        page.wait_for_function("() => !document.querySelector('[colspan]')")
        broken, loans = page.locator("tbody tr").all_inner_texts()
        assert "<b>bold</b>: not a known setting" in broken
        for text in ("plain:1", "4,000", " ms", "90.0%", "promote piped:1", "age against training"):
            assert text in loans
        page.click("text=24 hours")
        page.click("a:text-is('loans')")
        assert "600 of 1,000 rows evaluated" in page.inner_text("header")

        assert ui.client.get("/", headers={"Host": "evil.example"}).status_code == 403
        assert ui.client.post("/").status_code == 405
        assert ui.client.get("/endpoints/absent").status_code == 404
        reply = httpx.get(f"{ui.url}/endpoints/loans", params={"since": "<b>"}, trust_env=False)
        assert (reply.status_code, reply.headers["content-type"]) == (400, "text/plain; charset=utf-8")
