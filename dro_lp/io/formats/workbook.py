"""Excel and OpenDocument workbooks."""

from collections.abc import Collection, Iterator, Sequence

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels
from dro_lp.io.cells import format_label
from dro_lp.io.formats.text import MAX_TITLE_ROWS
from dro_lp.io.sources import File
from dro_lp.io.table import Block, Table, build_block, score_header

# A workbook is read into memory at once.
MAX_WORKBOOK_BYTES = 200_000_000
MAX_WORKBOOK_CELLS = 50_000_000
_REMEDY = "Save the table as CSV."


def open_workbook(file: File, expected_names: Collection[str]) -> Table:
    sheets = _read_sheets(file)
    scores = {
        name: [score_header(cells, expected_names) for cells in rows[: MAX_TITLE_ROWS + 1]]
        for name, rows in sheets.items()
    }
    candidates = [name for name in sheets if max(scores[name])[0]] or [*sheets]
    if not candidates:
        raise InputError(f"{file.name} is empty. It needs a header and rows.")
    name = candidates[0]
    if len(candidates) > 1:
        raise InputError(
            f"{file.name} has the sheets {format_labels(candidates)}. Name one: {file.name}#{name}."
        )
    rows, header_index = sheets[name], scores[name].index(max(scores[name]))

    def read_blocks(columns: Collection[int], _batch_size: int) -> Iterator[Block]:
        yield build_block(enumerate(rows[header_index + 1 :], header_index + 2), columns)

    return Table(file.name, [format_label(cell) for cell in rows[header_index]], read_blocks)


def _read_sheets(file: File) -> dict[str, Sequence[Sequence[object]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    size = file.path.stat().st_size
    validation.check_limit(f"The size of {file.name} in bytes", size, MAX_WORKBOOK_BYTES, _REMEDY)
    try:
        with file.path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        names = workbook.sheet_names
        if file.sheet not in (None, *names):
            raise InputError(f"{file.name}: there is no such sheet. Choose from {format_labels(names)}.")
        names = names if file.sheet is None else [file.sheet]
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        cell_count = sum((sheet.end[0] + 1) * (sheet.end[1] + 1) for sheet in sheets.values() if sheet.end)
        validation.check_limit(f"The number of cells in {file.name}", cell_count, MAX_WORKBOOK_CELLS, _REMEDY)
        return {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items() if sheet.end}
    except CalamineError as error:
        raise InputError(f"{file.name} cannot be read as a workbook ({error}). {_REMEDY}") from None
