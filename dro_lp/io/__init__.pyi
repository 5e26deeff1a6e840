from .log import read_log as read_log
from .lookup_reader import read_lookup_table as read_lookup_table
from .matching import parse_state as parse_state
from .sources import is_table as is_table
from .sources import list_source_files as list_source_files
from .writing import check_table_path as check_table_path
from .writing import write_policy as write_policy
from .writing import write_table as write_table
