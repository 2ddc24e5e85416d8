import pathlib

from t2rl import usr_dir
from tests import support
from tests.trainer.toy_case import ToyTestCase

PROBLEMS = pathlib.Path(__file__).resolve().with_name("problems.py")


class TextTestCase(ToyTestCase):
    def setUp(self):
        super().setUp()
        usr_dir.import_usr_dir(PROBLEMS)
        self.addCleanup(support.forget_usr_dirs, PROBLEMS)
