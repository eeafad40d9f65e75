"""Makes the call that is pickled in a file, and replaces it by its result."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes())()))
