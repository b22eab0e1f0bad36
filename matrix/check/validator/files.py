"""Find and read what `validate` is given: files, or the files of a directory that hold jobs."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from matrix.check.infer.matrix import Matrix, find_missing, infer_matrix
from matrix.check.infer.peers import group_by
from matrix.check.infer.settings import Options
from matrix.check.readers.description import Document
from matrix.check.readers.formats import may_hold_jobs, read_document
from matrix.check.readers.ignored import ignores_in, is_ignored
from matrix.check.readers.project import is_pipeline_name
from matrix.check.validator.settings import SettingsFinder
from matrix.text.problem import InputError, Location, Problem
from matrix.text.source import Source, read_source, repository_root, unreadable

_LIST = re.compile(r"(?:\s|#.*\n|---\s)*(?:\[|-\s)")  # data, and no pipeline or config
# A warning of one of these rules is about a choice that the file's author may have made on purpose.
_MAY_BE_MEANT = frozenset(
    (
        *("global-batch", "learning-rate", "no-majority", "schedule", "lr-decay", "layout"),
        *("name-mismatch", "misspelled-variable", "phase-order", "invalid-value", "rank-variable"),
    )
)
NOT_TRAINING = "a test, inference or another tool"
File = str | os.PathLike[str] | Source


class Inputs:
    """The files to check. One that was named must hold a training job; one found need not."""

    def __init__(self, files: Iterable[File], changed: bool = False) -> None:
        """If `changed`, the files count as found, and their siblings are read for comparison."""
        self.directories: list[str] = []
        self.failures: dict[str, Sequence[Problem]] = {}  # of the named files
        self.passed_over: Counter[str] = Counter()  # the found files with no job, by their kind
        self.named: set[str] = set()
        self.context: set[str] = set()  # read only for comparison
        self._unreadable: set[str] = set()  # of the files that were only found
        self._has_spec, self.is_hook = False, changed
        self._settings = SettingsFinder()
        self._roots: dict[str, Path] = {}  # of the files that were found: the directory given
        self._sources: dict[str, Source] = {}
        for file in files:
            if not isinstance(file, Source) and os.path.isdir(file):  # noqa: PTH112 - any text
                self.directories.append(str(file))
                for path in self._walk(Path(file)):
                    self._add(path, is_named=False)
                    self._roots[str(path)] = Path(file)
            elif not changed or isinstance(file, Source) or self._is_wanted(Path(file)):
                self._add(file, is_named=not changed)
        given = set(self._sources)
        folders = [Path(source.name).parent for source in self._sources.values()] if changed else []
        for folder in dict.fromkeys(folders):
            for path in self._walk(folder, recurse=False):
                self._add(path, is_named=False)
        self.context = {source.name for key, source in self._sources.items() if key not in given}

    @property
    def unreadable(self) -> list[str]:
        """The files that were found, but could not be read."""
        return sorted(self._unreadable - self.context)

    def read(self, options: Options, edited: Mapping[str, Source]) -> list[Matrix]:
        """Read a matrix for each CI file, and one for the scripts and configs of each folder."""
        documents = []
        self._has_spec = options.spec is not None
        self.passed_over.clear()
        for path, source in self._sources.items():
            try:
                document = read_document(
                    edited.get(path, source), edited, self._roots.get(source.name)
                )
            except InputError as error:
                is_found = source.name not in self.named and not is_pipeline_name(source.name)
                if not (is_found and _LIST.match(source.text)):
                    self._fail(source.name, error)
                elif source.name not in self.context:
                    self.passed_over[""] += 1
                continue
            documents.append(document)
        matrices = [infer_matrix(group, options) for group in group_by(documents, _folder).values()]
        inner = _inner_documents(matrices)
        for index, matrix in enumerate(matrices):
            if not inner.isdisjoint(matrix.documents):
                matrices[index] = infer_matrix(
                    [d for d in matrix.documents if d not in inner], options
                )
        for matrix in matrices:
            self._pass_over(matrix)
        matrices = [matrix for matrix in matrices if matrix.documents]
        find_missing(matrices)
        return matrices

    def is_given(self, document: Document) -> bool:
        return document.source.name not in self.context

    def has_unread_siblings(self, matrix: Matrix) -> bool:
        """Whether a script was named without the other scripts of its folder."""
        document = matrix.documents[0]
        path = Path(document.source.name)
        if document.format != "shell" or document.source.name not in self.named:
            return False
        siblings = (each for each in path.parent.glob(f"*{path.suffix}") if may_hold_jobs(each))
        return path.is_file() and any(os.path.realpath(s) not in self._sources for s in siblings)

    def given_as(self, matrix: Matrix) -> str:
        """The directory in which it was found, or else its own name."""
        return str(self._roots.get(matrix.documents[0].source.name, matrix.name))

    def ignored_rules(self, matrix: Matrix) -> frozenset[str]:
        """The rules that the repository of this matrix's files ignores."""
        return self._settings.covering(Path(matrix.documents[0].source.name).parent).ignore

    def ignored_in(self, directory: str) -> frozenset[str]:
        return self._settings.covering(Path(directory)).ignore

    def wanted(self, matrix: Matrix, problems: Iterable[Problem]) -> list[Problem]:
        """The problems to show.

        A file that is read only for comparison has none. What could not be checked is shown only
        for a file that was named, or when a spec asks for the value; the summary counts the rest.
        A hook is also spared the warnings that rest on a guess, or whose cause may be deliberate.
        """
        homes = {job.name: job.document.source.name for job in matrix.jobs}
        guessed = {job.name for job in matrix.jobs if job.guess}

        def is_wanted(problem: Problem) -> bool:
            file = _file(problem)
            home = homes.get(problem.job or "", file)
            if home in self.context or (file in self.context and not problem.topics):
                return False
            if problem.rule == "no-training-job":
                return file in self.named
            if problem.rule == "unchecked":
                return self._has_spec or home in self.named or matrix.name in self.named
            is_doubtful = problem.job in guessed or problem.rule in _MAY_BE_MEANT
            return problem.severity == "error" or not (self.is_hook and is_doubtful)

        return list(filter(is_wanted, problems))

    def _is_wanted(self, path: Path) -> bool:
        """Whether to read a file that a hook passes on."""
        settings = self._settings.covering(path.parent)
        real = Path(os.path.realpath(path.parent), path.name)
        return may_hold_jobs(path) and not settings.excludes(real)

    def _pass_over(self, matrix: Matrix) -> None:
        """Drop and count the files that hold no training job, unless the user asked for them."""
        trains = {job.document for job in matrix.jobs}
        kept = []
        for document in matrix.documents:
            name = document.source.name
            runs_something_else = document in matrix.not_training and document not in trains
            is_asked_for = name in self.named and not runs_something_else
            if document in trains or is_asked_for or is_pipeline_name(name):
                kept.append(document)
            elif name not in self.context:
                self.passed_over[NOT_TRAINING if runs_something_else else document.kind] += 1
        matrix.documents = kept

    def _add(self, file: File, is_named: bool) -> None:
        name = file.name if isinstance(file, Source) else str(Path(file))
        if is_named:
            self.named.add(name)
        try:
            source = file if isinstance(file, Source) else read_source(Path(file))
        except InputError as error:
            self._fail(name, error)
            return
        first = self._sources.setdefault(real_path(source), source)
        if is_named:
            self.named.add(first.name)

    def _fail(self, name: str, error: InputError) -> None:
        if name in self.named or (is_pipeline_name(name) and name not in self.context):
            self.failures[name] = error.problems
        else:  # templates, such as Helm's, are not YAML until they are filled in
            self._unreadable.add(name)

    def _walk(self, top: Path, recurse: bool = True) -> Iterator[Path]:
        """Yield the files to read, by name. Links to folders are not followed, so the walk ends."""
        real = Path(os.path.realpath(top))
        root, settings = repository_root(real) or real, self._settings.covering(top)
        above = [folder for folder in reversed(real.parents) if folder.is_relative_to(root)]
        waiting = [(top, real, tuple(each for folder in above for each in ignores_in(folder)))]
        while waiting:
            folder, real, ignores = waiting.pop()
            ignores += ignores_in(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self.failures[str(folder)] = unreadable(error, Location(str(folder))).problems
                continue
            inner = []
            for entry in entries:
                path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
                is_wanted = (
                    recurse and not _is_installed(path) if is_folder else may_hold_jobs(path)
                )
                if not is_wanted or is_ignored(real / entry.name, is_folder, ignores):
                    continue
                if settings.excludes(real / entry.name, is_folder):
                    continue
                if is_folder:
                    inner.append((path, real / entry.name, ignores))
                elif entry.is_file() and Path(os.path.realpath(path)).is_relative_to(root):
                    yield path
            waiting += reversed(inner)


def no_job_in(directory: str) -> Problem:
    message = "found no training job in this directory"
    hint = "it reads CI files, shell and sbatch scripts, Kubernetes manifests and trainers' configs"
    return Problem("no-training-job", "error", message, Location(directory), hint=hint)


def real_path(source: Source) -> str:
    return os.path.realpath(source.name)


def _file(problem: Problem) -> str:
    return problem.location.file if problem.location else ""


def _folder(document: Document) -> object:
    """A key that groups scripts and configs by their folder. A CI file stands alone."""
    has_siblings = document.format in ("shell", "config", "kubernetes")
    return Path(real_path(document.source)).parent if has_siblings else document


def _inner_documents(matrices: Sequence[Matrix]) -> set[Document]:
    """The files that another includes, runs or names. They are checked as part of that one."""
    documents = [document for matrix in matrices for document in matrix.documents]
    trains = {job.document for matrix in matrices for job in matrix.jobs}
    paths: set[str] = set()
    for document in documents:
        is_checked = document in trains or document.format == "gitlab"
        if is_checked and len(document.sources) > 1 and real_path(document.source) not in paths:
            paths.update(map(real_path, document.sources[1:]))
    return {document for document in documents if paths and real_path(document.source) in paths}


def _is_installed(folder: Path) -> bool:
    """Whether a folder holds Git's own files, or other people's packages."""
    return folder.name in (".git", "node_modules") or os.path.lexists(folder / "pyvenv.cfg")
