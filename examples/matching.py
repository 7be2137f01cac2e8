"""Entity matching, from rules to a learned model: python matching.py FOLDER

Made-up customers sign up again, with slips in their details. A rule decides who is already known. Its decisions
are the first labels, on which XGBoost is trained. That model shadows the rule, and the true identities judge both.
"""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
from xgboost import XGBClassifier

import shadowserve

STEPS = """
steps:
  - {step: edit_distance, column: subject.name, other: candidate.name, into: name, normalized: true, ignore_case: true}
  - {step: same_category, column: subject.phone, other: candidate.phone, into: phone}
  - {step: difference, column: subject.born, other: candidate.born, into: born, absolute: true}
  - {step: euclidean, column: subject.home, other: candidate.home, into: home}
features: [%s]
"""
# The same person, if the phone number is the same.
RULES = """<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4"><Header/>
<DataDictionary><DataField name="phone" optype="continuous" dataType="double"/>
<DataField name="same" optype="categorical" dataType="string"><Value value="0"/><Value value="1"/></DataField>
</DataDictionary><RegressionModel functionName="classification" normalizationMethod="none">
<MiningSchema><MiningField name="phone"/><MiningField name="same" usageType="target"/></MiningSchema>
<RegressionTable targetCategory="1" intercept="0"><NumericPredictor name="phone" coefficient="1"/></RegressionTable>
<RegressionTable targetCategory="0" intercept="0"/></RegressionModel></PMML>"""
SERVICE = 'task: matching\nchampion: {model: "rules:1"}\n'
SYLLABLES = "an be cor da el fi gan ho is ju ka lo mi nor os pe ra su tin va".split()

random = np.random.default_rng(0)


def customer():
    name = " ".join("".join(random.choice(SYLLABLES, size)).title() for size in (2, 3))
    home = random.uniform(0, 100, 2).round(1).tolist()
    return {
        "name": name,
        "phone": str(random.integers(10**8, 10**9)),
        "born": int(random.integers(1940, 2006)),
        "home": home,
    }


def signs_up_again(known):
    again, other, slip = dict(known), customer(), random.integers(len(known["name"]))
    again["name"] = known["name"][:slip] + known["name"][slip + int(random.random() < 0.5) :]
    return again | {
        field: other[field] for field, chance in (("phone", 0.25), ("home", 0.2)) if random.random() < chance
    }


def sign_ups(start, count):
    """Each request, with the true answer."""
    for number in range(start, start + count):
        known = [{"id": f"customer-{number}-{at}", "features": customer()} for at in range(20)]
        match = known[random.integers(20)] if random.random() < 0.5 else None
        subject = signs_up_again(match["features"]) if match else customer()
        yield {"id": number, "features": subject, "candidates": known}, match["id"] if match else "new"


def pairs(requests):
    return [
        {
            f"{side}.{field}": value
            for side, one in (("subject", request), ("candidate", other))
            for field, value in one["features"].items()
        }
        for request in requests
        for other in request["candidates"]
    ]


def steps(project, name, features):
    """A file of the steps that make some features."""
    lines = [
        line for line in STEPS.splitlines() if "step:" not in line or any(f"into: {one}" in line for one in features)
    ]
    (path := project / f"{name}.yaml").write_text("\n".join(lines) % ", ".join(features))
    return path


def main(folder):
    project, command = Path(folder), [sys.executable, "-m", "shadowserve", f"--project={folder}"]
    subprocess.run([*command, "init", "--empty", folder], check=True)
    (project / "rules.pmml").write_text(RULES)
    shadowserve.pack(
        project / "rules.pmml", name="rules", preprocess=steps(project, "rules", ["phone"]), positive=1, project=project
    )
    (project / "services/customers.yaml").write_text(SERVICE)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        subprocess.Popen([*command, "serve", f"--port={port}"]) as gateway,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/v1/endpoints/customers", timeout=60, trust_env=False) as client,
    ):

        def send(route, **document):
            return client.post(route, json=document).raise_for_status().json()

        try:
            while gateway.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("")
                    break
                time.sleep(0.2)

            print("1. The rule answers 1,500 sign-ups, and a model learns from its decisions.")
            requests = [request for request, _ in sign_ups(0, 1500)]
            decisions = [answer["prediction"] for answer in send("predict", rows=requests)["results"]]
            labels = [
                other["id"] == chosen
                for request, chosen in zip(requests, decisions, strict=True)
                for other in request["candidates"]
            ]
            # It is not shown the phone number, from which it would only learn the rule again.
            recipe, rows = steps(project, "learned", ["name", "born", "home"]), pairs(requests)
            features = shadowserve.make_features(recipe, rows)
            model = XGBClassifier(n_estimators=60, max_depth=3).fit(features, labels)
            golden = model.predict_proba(features)[:, 1]
            shadowserve.pack(
                model, name="learned", preprocess=recipe, sample=rows, golden=golden, positive=1, project=project
            )

            print("2. The rule answers 1,500 more, whose true identities become known.")
            requests, truths = zip(*sign_ups(1500, 1500), strict=True)
            send("predict", rows=requests)
            send(
                "labels",
                labels=[{"id": one["id"], "label": truth} for one, truth in zip(requests, truths, strict=True)],
                source="made-up truth",
            )
        finally:
            gateway.terminate()

    print("3. The model scores the log as a challenger, and both are judged.", flush=True)
    (project / "services/customers.yaml").write_text(SERVICE + 'challengers: [{model: "learned:1", threshold: 0.3}]\n')
    subprocess.run([*command, "backfill", "customers", "learned:1"], check=True)
    subprocess.run([*command, "evaluate", "customers", f"--html={project}/report.html"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
