"""Finds the runs and reads their headers and tables, collecting every problem before any computing."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import numpy as np

from groupica.config.schema import Band, Config, Input
from groupica.errors import GroupICAError, Problems, listing
from groupica.io.bids import find_bids_runs
from groupica.io.cache import key_of
from groupica.io.files import fingerprint, require_file
from groupica.io.grids import AnyGrid, Grid
from groupica.io.headers import MAX_VOXELS, open_scan
from groupica.io.listed import find_listed_runs, find_table_runs
from groupica.io.nuisance import Nuisance
from groupica.io.runs import Found, Run
from groupica.io.scans import StoredArray
from groupica.io.sidecars import parse_tr, read_timing
from groupica.steps.load import operator_of, rank_after
from groupica.steps.sizing import Sizing
from groupica.steps.study import Member, Study, nuisance_of, report_bad


def find_runs(settings: Input) -> Found:
    if settings.raw and not settings.raw.is_dir():
        raise GroupICAError(f"`input.raw`: the folder {settings.raw} does not exist.")
    if settings.bids:
        return find_bids_runs(settings.bids, settings.filter, settings.raw)
    if settings.table:
        return find_table_runs(settings.table, settings.filter, settings.raw)
    return find_listed_runs(settings.files or [], settings.filter, settings.raw)


def survey(config: Config, found: Found, problems: Problems) -> Study | None:
    """None when no run is usable."""
    members, bad, notes = [], {}, list(found.notes)
    for run in found.runs:
        try:
            members.append(_member(run, config, notes))
        except GroupICAError as error:
            bad[run] = str(error)
    if not members:
        report_bad(bad, False, problems)
        return None

    common = _commonest([member.scan.grid for member in members])
    for member in members:
        grid = member.scan.grid
        resampled = config.input.resample != "none" and isinstance(grid, Grid) and isinstance(common, Grid)
        if not (resampled or common.matches(grid)):
            remedy = (
                " Set `input.resample` to put them on one grid." if type(grid) is type(common) is Grid else ""
            )
            bad[member.run] = f"it has {grid}, but most runs have {common}.{remedy}"
    target = common
    with problems.collect():
        target = _target_grid(common, config)
    with problems.collect():
        check_band(config.preprocess, "preprocess", [member for member in members if member.run not in bad])
    named = config.input.participants
    participants = {"auto": found.participants, "none": None}.get(named, Path(named))
    if named not in ("auto", "none"):
        with problems.collect():
            require_file(Path(named))
    lacking = [member.name for member in members if member.run.confounds is None]
    if 0 < len(lacking) < len(members):
        notes.append(f"Unlike the other runs, these have no confounds file: {listing(lacking, 3)}.")
    study = Study(members, target, {}, participants, notes).without(bad, config.input.on_bad_run, problems)
    return study if study.members else None


def _member(run: Run, config: Config, notes: list[str]) -> Member:
    if run.problem:
        raise GroupICAError(run.problem)
    scan = open_scan(run.images)
    if run.mask and config.input.mask == "auto":
        open_scan(run.mask)
    timing = read_timing(run.sidecars, check_tr=config.input.tr == "auto" and "tr" not in run.cells)
    tr = parse_tr(run.cells["tr"], "its `tr` in `input.table`") if "tr" in run.cells else timing.tr or scan.tr
    if isinstance(config.input.tr, float):
        if timing.tr and abs(timing.tr - config.input.tr) > 1e-3:
            notes.append(f"`input.tr` is {config.input.tr:g} s, overriding the sidecars' {timing.tr:g} s.")
        tr = config.input.tr
    nuisance = nuisance_of(run, scan, config.preprocess)
    _check_rank(nuisance, tr, config)
    files = [array.path for array in scan.arrays if isinstance(array, StoredArray)]
    scaling = [(a.offset, a.dtype, a.slope, a.inter) for a in scan.arrays if isinstance(a, StoredArray)]
    image_key = key_of(
        [fingerprint(path) for path in files] or uuid4(), scaling, scan.grid.identity, scan.n_volumes
    )
    filtered = config.preprocess.high_pass or config.preprocess.low_pass
    key = key_of(
        image_key, nuisance.stored, nuisance.frames, nuisance.regressors, nuisance.screened, filtered and tr
    )
    facts = {
        "dropped": nuisance.dropped,
        "censored": nuisance.censored,
        "regressors": nuisance.regressors.shape[1],
        "mean_fd": nuisance.mean_fd,
    }
    light = replace(nuisance, regressors=np.empty((len(nuisance.frames), 0)))
    return Member(run, scan, tr, timing.start, light, facts, image_key, key)


def _check_rank(nuisance: Nuisance, tr: float | None, config: Config) -> None:
    settings, volumes = config.preprocess, len(nuisance.frames)
    share = 1.0
    if settings.high_pass or settings.low_pass:
        if not tr or max(settings.high_pass or 0, settings.low_pass or 0) >= 0.5 / tr:
            return  # `check_band` reports it
        share = ((settings.low_pass or 0.5 / tr) - (settings.high_pass or 0)) * 2 * tr
    sizing = Sizing.of(config, voxels=0)
    # The operator's own rank is slow to find, so it is asked only where a safe bound falls short.
    if share * volumes - nuisance.regressors.shape[1] - 4 < max(sizing.least_ranks.values(), default=1):
        sizing.require_rank(rank_after(operator_of(nuisance, settings, tr), settings), volumes)


def require_tr(members: list[Member], needed_by: str) -> None:
    if missing := [member.run.source for member in members if not member.tr]:
        raise GroupICAError(
            f"{needed_by} needs the repetition time (TR), and neither a sidecar nor the header gives one for "
            f"{listing(missing, 2)}. Set `input.tr`."
        )


def check_band(band: Band, section: str, members: list[Member]) -> None:
    for name in ("high_pass", "low_pass"):
        if cutoff := getattr(band, name):
            require_tr(members, f"`{section}.{name}`")
            for member in members:
                if member.tr and cutoff >= 0.5 / member.tr:
                    raise GroupICAError(
                        f"`{section}.{name}` is {cutoff:g} Hz, not below the Nyquist frequency of "
                        f"{member.run.source} ({0.5 / member.tr:.3g} Hz at a TR of {member.tr:g} s)."
                    )


def _commonest(grids: list[AnyGrid]) -> AnyGrid:
    counts = Counter(grids)
    frequent = [grid for grid, _ in counts.most_common(5)]
    return max(frequent, key=lambda grid: sum(n for other, n in counts.items() if grid.matches(other)))


def _target_grid(common: AnyGrid, config: Config) -> AnyGrid:
    resample, mask = config.input.resample, config.input.mask
    if not isinstance(common, Grid) and (resample != "none" or config.preprocess.smoothing_fwhm):
        key = "input.resample" if resample != "none" else "preprocess.smoothing_fwhm"
        raise GroupICAError(
            f"`{key}` applies to volumes. CIFTI needs its surfaces for that: use wb_command first."
        )
    if mask != "auto":
        scan = open_scan(mask)
        if scan.n_volumes != 1:
            raise GroupICAError(f"`input.mask`: {mask} has {scan.n_volumes} volumes; a mask has one.")
        if resample == "mask" and isinstance(scan.grid, Grid) and isinstance(common, Grid):
            return Grid.of(scan.grid.shape, scan.grid.affine, common.codes)
        if resample == "none" and not common.matches(scan.grid):
            raise GroupICAError(
                f"`input.mask`: {mask} has {scan.grid}, but the runs have {common}. Set `input.resample` "
                "to `mask` or to a voxel size."
            )
    if isinstance(resample, float) and isinstance(common, Grid):
        common = common.with_voxel_size(resample)
        if np.prod(common.shape, dtype=float) > MAX_VOXELS:
            raise GroupICAError(f"`input.resample`: {common} is past the limit of {MAX_VOXELS:,} voxels.")
    return common
