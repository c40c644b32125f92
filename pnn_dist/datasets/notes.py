"""A simulated clinical problem whose best treatment shows only in the notes. No row is a real patient."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

TREATMENTS = ("medication", "stent", "surgery")

SETTINGS: dict[str, Any] = {"treatment": "treatment", "outcome": "complication", "maximize": False}

# What the note says about a patient for whom each treatment is the best.
FINDINGS = (
    (
        "Mild plaque without any flow limitation.",
        "Symptoms are stable and the arteries show only minor irregularities.",
        "Stress test shows no ischemia and the disease is non-obstructive.",
        "Chest discomfort is rare and imaging shows mild narrowing only.",
    ),
    (
        "A single short lesion narrows the right coronary artery.",
        "One focal blockage is seen, and the other vessels are clear.",
        "Isolated tight stenosis of the circumflex, easily reached by catheter.",
        "Angiography finds one discrete lesion in a single vessel.",
    ),
    (
        "Diffuse, heavily calcified disease involves all three vessels.",
        "Severe left main stenosis with extensive multivessel disease.",
        "Several long calcified occlusions across the coronary tree.",
        "Complex triple vessel disease with poor ventricular function.",
    ),
)
ASIDES = (
    "Lives with a partner and walks daily.",
    "No known drug allergies.",
    "Reports occasional knee pain.",
    "Vaccinations are up to date.",
    "Former smoker, stopped ten years ago.",
    "Seen today with a family member.",
    "Sleeps poorly and drinks coffee late.",
    "Works as a teacher.",
    "Lungs are clear and the abdomen is soft.",
    "Follow-up is planned in six weeks.",
)


def simulate(rows: int = 3000, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the log, and the true risk of a complication under each of `TREATMENTS`, shaped (rows, 3)."""
    rng = np.random.default_rng(seed)
    age = rng.normal(66, 10, rows).round()
    diabetic = rng.random(rows) < 0.3
    suits = np.eye(3)[rng.integers(3, size=rows)]
    notes = [
        " ".join(rng.permutation([rng.choice(FINDINGS[kind]), *rng.choice(ASIDES, 2, replace=False)]))
        for kind in suits.argmax(1)
    ]
    risk = expit((-0.3 + 0.03 * (age - 66) + 0.4 * diabetic)[:, None] - 1.8 * suits)
    habit = softmax(0.5 * suits + np.outer((age - 66) / 25, [1, 0, -1]), axis=1)
    given = rng.multinomial(1, habit).argmax(1)
    log = pd.DataFrame(
        {
            "age": age,
            "diabetic": diabetic,
            "sex": rng.choice(["female", "male"], rows),
            "note": notes,
            "treatment": np.array(TREATMENTS)[given],
            "complication": (rng.random(rows) < risk[np.arange(rows), given]).astype(int),
        }
    )
    return log, risk


def true_risk(prescribed: pd.Series, risk: np.ndarray) -> float:
    """The mean risk of the patients that `simulate` made, under these treatments."""
    return float(risk[np.arange(len(risk)), prescribed.map(TREATMENTS.index)].mean())
