"""Calls a Shadowserve endpoint with the standard library alone: python examples/predict.py http://127.0.0.1:3000"""

import json
import os
import sys
import urllib.error
import urllib.request


def post(url: str, document: object, key: str | None) -> object:
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(document).encode(), headers), timeout=30
        ) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.code}: {json.load(error)['error']}")


endpoint = f"{sys.argv[1] if len(sys.argv) > 1 else 'http://127.0.0.1:3000'}/v1/endpoints/deposits"
features = {
    "age": 41,
    "balance": 1200,
    "campaign": 1,
    "pdays": -1,
    "previous": 0,
    "job": "retired",
    "marital": "single",
}
features |= {"education": "tertiary", "housing": "no", "loan": "no", "contact": "cellular", "poutcome": "unknown"}
print(json.dumps(post(f"{endpoint}/predict", {"id": "python-1", "features": features}, os.environ.get("PREDICT_KEY"))))

# Later, when the outcome is known:
print(
    json.dumps(
        post(f"{endpoint}/labels", {"labels": [{"id": "python-1", "label": "yes"}]}, os.environ.get("LABEL_KEY"))
    )
)
