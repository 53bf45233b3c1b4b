from .ffno import FFNO as FFNO
from .poseidon import Poseidon as Poseidon
from .walrus import Walrus as Walrus
