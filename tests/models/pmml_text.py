"""Small PMML files, written around the part that a test is about."""

import shadowserve


def document(fields, model, classes=None, transformations="", treatments=None):
    """`fields` maps each input to its type, or to its type and its DataField's content. `model` has {schema} in it."""
    dictionary = schema = ""
    for name, kind in fields.items():
        kind, content = (kind, "") if isinstance(kind, str) else kind
        optype = "ordinal" if kind == "ordinal" else "categorical" if kind in ("string", "boolean") else "continuous"
        kind = kind.replace("ordinal", "string")
        dictionary += f'<DataField name="{name}" optype="{optype}" dataType="{kind}">{content}</DataField>'
        schema += f'<MiningField name="{name}" {(treatments or {}).get(name, "")}/>'
    values = "".join(f'<Value value="{name}"/>' for name in classes or ())
    kind = 'optype="categorical" dataType="string"' if classes else 'optype="continuous" dataType="double"'
    schema = f'<MiningSchema><MiningField name="y" usageType="target"/>{schema}</MiningSchema>'
    inner = (
        f"<MiningSchema>{''.join(f'<MiningField name={chr(34)}{name}{chr(34)}/>' for name in fields)}</MiningSchema>"
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4"><Header/>
<DataDictionary>{dictionary}<DataField name="y" {kind}>{values}</DataField></DataDictionary>
<TransformationDictionary>{transformations}</TransformationDictionary>
{model.replace("{schema}", schema).replace("{inner}", inner)}</PMML>"""


def computing(fields, expression, functions="", treatments=None):
    """A model whose prediction is an expression."""
    model = """<RegressionModel functionName="regression">{schema}<RegressionTable intercept="0">
    <NumericPredictor name="result" coefficient="1"/></RegressionTable></RegressionModel>"""
    derived = (
        f'{functions}<DerivedField name="result" optype="continuous" dataType="double">{expression}</DerivedField>'
    )
    return document(fields, model, transformations=derived, treatments=treatments)


def apply(function, *arguments, **attributes):
    """An argument is XML, a field's name after $, or a constant."""
    parts = ""
    for one in arguments:
        if isinstance(one, str) and one.startswith("<"):
            parts += one
        elif isinstance(one, str) and one.startswith("$"):
            parts += f'<FieldRef field="{one[1:]}"/>'
        else:
            kind = {str: "string", int: "integer", float: "double"}[type(one)]
            parts += f'<Constant dataType="{kind}">{one}</Constant>'
    settings = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f'<Apply function="{function}"{settings}>{parts}</Apply>'


def compare(field, operator, value=None):
    return f'<SimplePredicate field="{field}" operator="{operator}"' + (
        "/>" if value is None else f' value="{value}"/>'
    )


def load_text(folder, text):
    (folder / "model.pmml").write_text(text, encoding="utf-8")
    return shadowserve.load(folder / "model.pmml")


def predictions(model, rows):
    """With None for no result."""
    return [None if one is None or one != one else one for one in model.predict(rows).predictions.tolist()]
