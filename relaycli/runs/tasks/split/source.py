"""Finding the part of a row that is its long input."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.engine.job import BoundRecipe, Job, Prompt
from relaycli.files.documents.excerpts import document_of
from relaycli.files.documents.parts import Document
from relaycli.runs.tasks.task import RowValues

_MAX_REMARK_LENGTH = 2000


class Splittable(NamedTuple):
    """A row's files and its longest variable. A short text beside files goes with every part."""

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
        values = {**recipe.settings.vars, **recipe.variables, **filled}
        texts = {name: as_text(values.get(name, "")) for name in sorted(recipe.settings.variables)}
        longest = max(texts, key=lambda name: len(texts[name]), default="")
        pictures = tuple(file for file in given.files if file.is_picture)
        files = tuple(file for file in given.files if not file.is_picture)
        variable = "input" if files else longest
        text = texts.get(variable, "")
        recipe = recipe._replace(variables={**recipe.variables, variable: ""})
        is_remark = len(text) < _MAX_REMARK_LENGTH and not any(f.in_document for f in given.files)
        if files and recipe.settings.split and is_remark:
            return cls(recipe, given.values, variable, "", files, text)
        return cls(recipe, given.values, variable, text, files, pictures=pictures)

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
        if self.variable in self.recipe.settings.variables or not text.strip():
            return prompt
        return prompt._replace(text=f"{text}\n\n{prompt.text}")  # Where the file would have gone.
