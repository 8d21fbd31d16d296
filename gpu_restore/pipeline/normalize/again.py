"""Other gates for a finished folder, with every other choice as it was. No input is needed."""

from pathlib import Path

from gpu_restore import __version__
from gpu_restore.errors import InputError
from gpu_restore.io.folder import claim, scratch, write_info
from gpu_restore.io.layout import RULES
from gpu_restore.io.results import ResultsFolder
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.pipeline.execution.workers import open_runner
from gpu_restore.pipeline.folder.store import Store
from gpu_restore.pipeline.normalize.choices import Choices
from gpu_restore.pipeline.normalize.cohort import normalize_cohort
from gpu_restore.pipeline.normalize.gates import Gate, Gates
from gpu_restore.pipeline.normalize.screen import Cleaning
from gpu_restore.pipeline.report.write import write_report
from gpu_restore.restore import Settings


def apply_gates(given: ResultsFolder, gates: list[Gate], source: Path) -> list[str]:
    """Returns what the user should know. `source` is a file that holds the gates."""
    # A folder from a GPU node may be looked at on a machine without one.
    backend = "numpy" if given.info["backend"] == "numpy" else "auto"
    with (
        claim(given.path, "results") as out,
        scratch(out) as work,
        open_runner(backend, local=True) as runner,
    ):
        # Opened again, now that no run can change it.
        results, store = ResultsFolder(out), Store(out, [RULES])
        info, how = results.info, results.normalization
        if how.release != __version__:
            raise InputError(
                "These results are of another release, whose thresholds may differ; give the "
                f"run's command again with --gates {source}."
            )
        choices = Choices(
            Settings(method=how.method, rule=how.rule),
            how.scope,
            how.clusters,
            how.pairs,
            Gates(str(source), gates),
            Naming(results.cell_type_rules),
            Cleaning(how.levelling, how.keep_artefacts),
        )
        found = normalize_cohort(results.outcomes, choices, store, work, runner, False)
        if store.changed:
            found = store.add_metadata(found, info["metadata"])
            settings = info["settings"] | {"gates": str(source)}
            info.update(settings=settings, normalization=found.to_json())
            write_info(out, **info)
            store.forget_earlier_gates()
            if settings.get("report", True):
                write_report(ResultsFolder(out, given.held_images), runner)
    return store.kept
