"""An Inspect task over the batch in `cases`. The mock model repeats its prompt."""

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, prompt_template


def echo(messages, *_):
    output = ModelOutput.from_content("echo", messages[-1].text)
    output.usage = ModelUsage()
    return output


@task
def notes(cases, shown=0):
    """The model is shown the first `shown` characters of each note."""
    return Task(
        dataset=json_dataset(cases, FieldSpec(target="expected")),
        solver=[prompt_template(f"{{prompt:.{shown}}}"), generate()],
        scorer=includes(),
        model=get_model("mockllm/model", custom_outputs=echo),
    )
