"""Finding the part of a row that is its long input."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.remarks import RemarkedText
from relaycli.engine.job import BoundRecipe, Job, Prompt
from relaycli.files.documents.excerpts import document_of
from relaycli.files.documents.parts import Document
from relaycli.runs.tasks.task import RowValues


class Splittable(NamedTuple):
    """A row's document: its files and its `input`. A question beside them goes with every part."""

    recipe: BoundRecipe
    values: JsonObject
    variable: str
    text: str
    files: tuple[FilePart, ...]
    remark: str = ""
    pictures: tuple[FilePart, ...] = ()
    """Those of documents. Each goes with the parts that have its label."""

    @classmethod
    def of(cls, recipe: BoundRecipe, given: RowValues) -> Self:
        filled = {name: cell for name, cell in given.values.items() if cell not in (None, "")}
        values, attached = {**recipe.settings.vars, **recipe.variables, **filled}, given.files
        if not (attached or values.get("input")):  # The rows ask about the run's own document.
            values = recipe.values_for(given.values, ())
            attached = tuple(recipe.attachments)
            recipe = recipe._replace(leading_input=(), attachments=())
        pictures = tuple(file for file in attached if file.is_picture)
        files = tuple(file for file in attached if not file.is_picture)
        variable = "input" if files else _variable_with_document(recipe, values)
        remark, text = "", as_text(values.get(variable, ""))
        if isinstance(text, RemarkedText):
            remark, text = text.remark, text.document
        elif files and not any(file.in_document for file in attached):
            remark, text = text, ""
        recipe = recipe._replace(variables={**recipe.variables, variable: ""})
        return cls(recipe, given.values, variable, text, files, remark, pictures)

    def document(self, job: Job) -> Document:
        """Read the input, which for a PDF takes a while. Raises `UsageError`."""
        profile = job.runner.lead_profile(job.options.profile)
        accepts = profile.provider_record.accepts if profile.accepts is None else profile.accepts
        # A message's PDF is split into pages, as one that is given by itself is.
        files = [file.replace(in_document=None) for file in self.files]
        document = document_of(self.text, files, takes_pdf="pdf" in accepts)
        return Document(document.pages, self.pictures) if self.pictures else document

    def render(self, text: str, files: Sequence[FilePart]) -> Prompt:
        """Make the prompt that has a part in the input's place."""
        text = "\n\n".join(filter(None, [self.remark, text])) or " "
        prompt = self.recipe.render(self.values | {self.variable: text}, *files, *self.pictures)
        if self.variable in self.recipe.settings.prompt_variables or not text.strip():
            return prompt
        return prompt._replace(text=f"{text}\n\n{prompt.text}")  # Where the file would have gone.


def _variable_with_document(recipe: BoundRecipe, values: Mapping[str, object]) -> str:
    """Return `input`. In a recipe with none, return the longest of those that have no default."""
    names = recipe.settings.prompt_variables
    if "input" in names and values.get("input"):
        return "input"
    candidates = sorted(names - recipe.settings.vars.keys() or names)
    return max(candidates, key=lambda name: len(as_text(values.get(name, ""))), default="")
