"""A study's ending in words, the same in the terminal and in its report."""

from evoshard.stats.paired import Conclusion
from evoshard.studies.models import StopReason

STOPS: dict[StopReason, str] = {
    "rollouts": "its share of the rollouts was spent",
    "usd": "its share of the dollars was spent",
    "hours": "its share of the hours was spent",
    "target": "it reached the target score",
    "plateau": "it reached a plateau",
    "no_signal": "there was no signal: no task ever gave two different scores",
    "exhausted": "mutations gave nothing new",
}
VERDICTS: dict[Conclusion, str] = {
    "improved": "The champion beats the seed on tasks that the search never saw.",
    "inconclusive": "The audit cannot tell the champion from the seed.",
    "worse": "The champion loses to the seed on tasks that the search never saw.",
}
