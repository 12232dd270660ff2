from .preprocess import Preprocess as Preprocess
from .sources import read_data as read_data
from .split import Data as Data
from .split import Inputs as Inputs
from .split import Split as Split
from .splitting import Cut as Cut
from .splitting import Splits as Splits
from .splitting import complete_splits as complete_splits
