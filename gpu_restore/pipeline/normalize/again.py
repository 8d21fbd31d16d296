"""The viewer's Apply: normalize a folder again with its saved corrections, from its own tables."""

from dataclasses import asdict

from gpu_restore import __version__
from gpu_restore.backends import get_backend
from gpu_restore.errors import InputError
from gpu_restore.executor.opening import open_executor
from gpu_restore.io.results.folder import claim, scratch
from gpu_restore.io.results.layout import GATES, REPORT
from gpu_restore.io.results.reader import NextResults, ResultsFolder
from gpu_restore.io.results.records import screened
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.pipeline.folder.store import Store
from gpu_restore.pipeline.normalize.cohort import Choices, normalize_cohort
from gpu_restore.pipeline.report.write import write_report
from gpu_restore.restore import Settings
from gpu_restore.steps.choices import Gating
from gpu_restore.steps.gates import Gates
from gpu_restore.steps.screen import Cleaning


def apply_gates(given: ResultsFolder) -> list[str]:
    """Use the folder's saved gates and drawn areas. Returns what the user should know."""
    # Clusters may differ between backends. But a GPU node's folder may be looked at without one.
    backend = "numpy" if given.info["backend"] == "numpy" else get_backend().name
    with (
        claim(given.path, "results") as out,
        scratch(out) as work,
        open_executor(backend, local=True) as executor,
    ):
        # Opened again, now that no run can change it.
        results, store = ResultsFolder(out), Store(out, work)
        info, how, panels = results.info, results.normalization, results.panels
        if how.release != __version__:
            raise InputError(
                "These results are of another release, whose thresholds may differ. The "
                "corrections are saved: give the run's command again to apply them."
            )
        saved = Corrections(out)
        gates = saved.gates.respelt(panels).within(panels)
        gating = Gating(
            Settings(how.method, how.rule),
            how.scope,
            how.pairs,
            Gates(list(gates.values()), where=GATES),
            Cleaning(how.levelling, how.keep_artefacts, saved.drawn),
        )
        choices = Choices(gating, how.clusters, Naming(results.cell_type_rules))
        found = normalize_cohort(results.outcomes, choices, store, executor, False)
        if store.swap:
            outcomes = screened(results.outcomes, found)
            info["slides"] = {name: outcome.to_json() for name, outcome in outcomes.items()}
            info["normalization"] = asdict(store.add_metadata(found, info["metadata"]))
            if info["settings"].get("report", True):
                store.swap.put(REPORT)
                write_report(NextResults(store.swap, info, given.held_images, False), executor)
            store.swap.commit(**info)
    return store.kept
