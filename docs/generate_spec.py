"""Print docs/spec.md from the models of the spec. Run it with `make docs`."""

import json

from pnn_dist.spec import PAPER, Settings, Spec

INTRODUCTION = """\
# The spec

A YAML spec can say everything, and flags override it. `--set search.trials=20` overrides any one setting, and
`pnn_dist.fit` takes the same names as keywords. A misspelt name is an error. `make docs` generates this page.

```yaml
data: visits.parquet
treatment: plan
dose: {discount: [0, 5, 10]}
outcome: spend
maximize: true
cost: {premium: 4, discount: 1}
group: customer
control:
  capacity: {premium: 0.2}
  eligible: ["premium: tenure >= 12"]
```

```sh
pnn fit --config spec.yaml --out runs/plans
```
"""


def section(model, path=""):
    rows, nested = [], []
    for name, field in model.model_fields.items():
        if isinstance(field.default, Settings):
            nested.append(section(type(field.default), f"{path}{name}."))
        else:
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            rows.append(f"| `{path}{name}` | {default} | {field.description or ''} |")
    heading = f"## `{path[:-1]}`" if path else "## The problem"
    table = "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *rows])
    return "\n\n".join([heading, *[model.__doc__] * bool(path), table, *nested])


def page():
    preset = f"`recipe: paper` starts from these settings:\n\n```json\n{json.dumps(PAPER)}\n```"
    return f"{INTRODUCTION}\n{section(Spec)}\n\n## The paper's recipe\n\n{preset}"


if __name__ == "__main__":
    print(page())
