"""The flags of every command. It imports no library, so that `--help` can answer at once."""

from jaxnoise import command, defaults

# The keys of `papers.TABLES`, which take seconds to import.
_TABLES = {
    "variation_bounded": "table1 table2 table3 table4 table5 table6 table7 table8 figure1 figure2",
    "additive": "table1 table2 table3 table4 table5 table6 table8 figure1 figure2 figure2b figure3",
}


def train() -> command.Parser:
    about = "Trains one model. The same command resumes it. Set any key with --config.KEY=VALUE."
    keys = f"settings, with their defaults where the config gives none:\n{defaults.describe()}"
    parser = command.Parser("jaxnoise.train", about, keys)
    parser.add_argument(
        "--config", required=True, help=f"a file, or {', '.join(defaults.shipped())}"
    )
    parser.add_argument("--workdir", help="the run folder (default: runs/NAME)")
    return parser


def predict() -> command.Parser:
    about = "Writes class names and probabilities for new data, from a finished run's folder."
    parser = command.Parser("jaxnoise.predict", about)
    parser.add_argument("--workdir", required=True, help="the run folder")
    parser.add_argument("--input", required=True, help="a table, .npz file, image or image folder")
    parser.add_argument("--output", required=True, help="the CSV file to write")
    parser.add_argument("--model", default="", help="the run's model.name, if it is your own code")
    return parser


def correct() -> command.Parser:
    about = "Copies a run's training table with wrong labels replaced, or writes a table of labels."
    parser = command.Parser("jaxnoise.correct", about)
    parser.add_argument("--workdir", required=True, help="the run folder")
    parser.add_argument(
        "--output", required=True, help="a new file in the table's format, or a .csv"
    )
    parser.add_argument("--input", help="the training table or folder, if it has moved")
    parser.add_argument(
        "--issues",
        help="decisions.csv, or a reviewed label_issues.csv; without it, only safe rows change",
    )
    return parser


def sweep() -> command.Parser:
    about = "Trains losses × methods × noises × seeds, or a paper's table. Repeat it to resume."
    parser = command.Parser("jaxnoise.sweep", about)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--config", help=f"a file, or {', '.join(defaults.shipped())}")
    tables = (f"{paper}/{name}" for paper, names in _TABLES.items() for name in names.split())
    source.add_argument("--table", help=", ".join(tables))
    parser.add_argument("--workdir", help="the sweep's folder (default: under runs/)")
    for flag, form, text in (
        ("--loss", "[NAME=]LOSS", "a row, such as '10*vce(a=4)', or 'gce(q={0.3, 0.7})' to tune"),
        ("--method", "[NAME=]METHOD", "a row for each loss, such as 'elr()'; sets tune it too"),
        ("--noise", "[NAME=]NOISE", "a column, such as 'symmetric(rate=0.4)'"),
        ("--grid", "KEY=V1,V2", "values to choose from on noisy validation labels"),
        ("--only", "WORDS", "keep the cells with all of these words, such as cifar10,vce"),
    ):
        parser.add_argument(
            flag, action="append", default=[], metavar=form, help=f"{text}; repeats"
        )
    parser.add_argument(
        "--reproduce", action="store_true", help="train a --table's rows beside those that you add"
    )
    parser.add_argument("--seeds", type=int, help="runs per cell (default: 1, or the paper's)")
    parser.add_argument("--shard", default="0/1", metavar="I/N", help="train share I of N, from 0")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--gather", action="store_true", help="only write the tables and the page")
    mode.add_argument("--dry-run", action="store_true", help="list, check and time the runs")
    return parser


def reports() -> command.Parser:
    about = "Draws a run's report.html again, from its folder alone."
    parser = command.Parser("jaxnoise.reports", about)
    parser.add_argument("folder", help="the folder of a run, finished or not")
    parser.add_argument(
        "--embeddings",
        nargs="*",
        metavar="NAME",
        help="how to draw the features: pca, tsne, umap (default: all that are installed)",
    )
    return parser


PARSERS = {f"jaxnoise.{make.__name__}": make for make in (train, predict, correct, sweep, reports)}
