"""The words of the demo set. Alternatives are written `a|b|c`, the commonest first."""

from typing import NamedTuple


class Setting(NamedTuple):
    places: str
    subjects: tuple[str, ...]
    landmarks: dict[str, tuple[str, str]]  # label: what a subject does there, and the preposition
    extras: tuple[str, ...]


# An object's label is the first of its names.
NOUNS = {
    names.partition("|")[0]: names
    for names in (
        *("cat|kitten|kitty", "dog|puppy|hound", "rabbit|bunny", "child|kid|youngster"),
        *("man|guy|gentleman", "woman|lady", "cook|chef", "horse|pony|stallion", "cow|bull|calf"),
        *("sheep|lamb|ewe", "bird|gull|seagull", "boat|ship|vessel", "canoe|kayak"),
        *("car|automobile|sedan", "bus|coach|shuttle", "truck|lorry|pickup", "taxi|cab"),
        *("sofa|couch|settee", "rug|carpet|mat", "television|tv|screen", "stove|oven|cooker"),
        *("table|counter|worktop", "fridge|refrigerator", "fence|gate|railing", "barn|shed|stable"),
        *("stream|creek|brook", "pier|dock|jetty", "rock|boulder|cliff", "bridge|overpass"),
        *("shop|store|market", "tower|skyscraper", "bench|seat", "tree|oak|pine", "pond|pool"),
        *("lamp|lantern", "pillow|cushion", "book|novel", "cup|mug", "pot|pan|saucepan"),
        *("plate|dish|platter", "bucket|pail", "cart|wagon", "flag|banner", "buoy|float"),
        *("bicycle|bike", "sign|signpost|billboard", "bag|backpack|rucksack", "bush|shrub"),
    )
}
PLURALS = {
    "puppy": "puppies",
    "kitty": "kitties",
    "bunny": "bunnies",
    "child": "children",
    "man": "men",
    "gentleman": "gentlemen",
    "woman": "women",
    "lady": "ladies",
    "pony": "ponies",
    "calf": "calves",
    "sheep": "sheep",
    "bus": "buses",
    "coach": "coaches",
    "lorry": "lorries",
    "dish": "dishes",
    "bush": "bushes",
}
NUMBERS = {
    1: "a|a|a|a|one",
    2: "two|a pair of|a couple of",
    3: "three|a few|some",
    5: "several|a group of|many|five",
}
SIZES = {"small": "small|little|tiny", "large": "large|big|huge"}
NEAR = "next to|near|beside|by|close to"
PICTURE = "picture|photo|image|view"

SETTINGS = (
    Setting(
        "in a living room|in a lounge|at home|inside a house",
        ("cat", "dog", "rabbit", "child"),
        {
            "sofa": ("sleeping|napping|resting|dozing", "on|on top of"),
            "rug": ("lying|relaxing|stretched out", "on|across"),
            "television": ("looking|staring|gazing", "at|toward"),
        },
        ("lamp", "pillow", "book", "cup"),
    ),
    Setting(
        "in a kitchen|in a restaurant|in a cafe",
        ("man", "woman", "cook"),
        {
            "stove": ("cooking|preparing food|making a meal", "on|at|over"),
            "table": ("eating|dining|having lunch", "at"),
            "fridge": ("standing|waiting", "in front of|by|beside"),
        },
        ("pot", "plate", "cup", "bucket"),
    ),
    Setting(
        "in a field|in a meadow|on a farm|in a pasture",
        ("horse", "cow", "sheep"),
        {
            "fence": ("grazing|eating grass|feeding", "behind|along|by"),
            "barn": ("standing|waiting", "outside|in front of"),
            "stream": ("drinking|sipping water", "from|at"),
        },
        ("bucket", "cart", "bush", "dog"),
    ),
    Setting(
        "on the sea|on the ocean|in a bay|in a harbour",
        ("boat", "canoe", "bird"),
        {
            "pier": ("floating|drifting|bobbing", "near|alongside|off"),
            "rock": ("moving|gliding|passing", "past|around"),
        },
        ("flag", "buoy"),
    ),
    Setting(
        "on a street|on a road|in a city|in a town",
        ("car", "bus", "truck", "taxi"),
        {
            "bridge": ("driving|travelling|going", "under|below|beneath"),
            "shop": ("parked|stopped|waiting", "outside|in front of"),
            "tower": ("driving|rolling|speeding", "past|toward"),
        },
        ("bicycle", "sign", "flag", "man"),
    ),
    Setting(
        "in a park|in a garden|on a lawn",
        ("child", "woman", "man", "dog"),
        {
            "bench": ("sitting|seated|resting", "on"),
            "tree": ("playing|having fun", "under|beneath|below"),
            "pond": ("walking|strolling|wandering", "around|past|along"),
        },
        ("bicycle", "bag", "bush", "bird"),
    ),
)

PATTERNS = "|".join(
    (
        "{subject} {doing} {there}",
        "{subject} {be} {doing} {there} {place}",
        "{subject} {doing} {there} {place}",
        "there {be} {subject} {doing} {there}",
        "a {picture} of {subject} {doing} {there}",
        "{place}, {subject} {be} {doing} {there}",
        "{subject} {place}",
    )
)
PATTERNS_WITH_EXTRA = "|".join(
    (
        "{subject} {doing} {there} {near} {extra}",
        "{subject} {be} {doing} {there} with {extra} nearby",
        "{subject} and {extra} {place}",
        "{subject} {near} {extra} {be} {doing} {there}",
        "a {picture} of {subject} {doing} {there} {near} {extra}",
        "{subject} {doing} {there} {place}, with {extra} in the background",
    )
)
