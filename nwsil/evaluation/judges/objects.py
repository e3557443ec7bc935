"""CHAIR (Rohrbach et al., 2018): the COCO objects that a caption names and its image lacks.

As in the paper, an object is present if it is annotated or if a reference names it. The words for
each label are our own, so the figures are close to published ones but not equal.
"""

import re
from collections.abc import Iterable, Sequence

# Each label, and then its other names. Plurals in -s and -es are implied.
_LABELS = """
person, people, man, men, woman, women, boy, girl, child, children, kid, baby, babies, toddler
person, lady, ladies, guy, gentleman, gentlemen, adult, teenager, mother, father, player, crowd
person, skier, snowboarder, surfer, skateboarder, skater, rider, biker, cyclist, motorcyclist
person, batter, catcher, umpire, chef, officer, soldier, worker, student, pedestrian, passenger
bicycle, bike; car, taxi, van, suv, automobile, jeep, vehicle; truck, pickup, lorry, firetruck
motorcycle, motorbike, motor bike, motor cycle, dirt bike, scooter, moped
airplane, plane, aeroplane, jet, jetliner, airliner, aircraft, biplane; bus, busses
train, locomotive, tram, train car, subway car; boat, ship, sailboat, canoe, kayak, yacht, ferry
traffic light, traffic signal, stop light, stoplight; fire hydrant, hydrant; stop sign
parking meter; bench; cat, kitten, kitty; dog, puppy, puppies; horse, pony, ponies, foal
bird, duck, goose, geese, seagull, gull, pigeon, parrot, owl, swan, ostrich, eagle, pelican
sheep, lamb, ram; cow, cattle, calf, calves, bull, ox, oxen; elephant; bear; zebra; giraffe
backpack, rucksack; umbrella, parasol; handbag, purse; tie, necktie; suitcase, luggage
frisbee; skis, ski; snowboard, snow board; sports ball, ball; kite; baseball bat, bat
baseball glove, mitt; skateboard, skate board; surfboard, surf board
tennis racket, racket, racquet; bottle; wine glass; cup, mug; fork; knife, knives; spoon; bowl
banana; apple; sandwich, burger, hamburger; orange; broccoli; carrot; hot dog, hotdog; pizza
donut, doughnut; cake, cupcake, cheesecake; chair, armchair, stool; couch, sofa, futon
potted plant, houseplant; bed; dining table, table, desk; toilet, urinal
tv, television, monitor; laptop, laptop computer; mouse, mice; remote, controller; keyboard
cell phone, cellphone, phone, smartphone; microwave, microwave oven; oven, stove
toaster, toaster oven; sink; refrigerator, fridge, freezer; book; clock; vase; scissors
teddy bear, teddy, stuffed bear; hair drier, hair dryer, hairdryer; toothbrush, tooth brush
"""
_LABEL_OF = {
    name: names[0]
    for group in re.split(r"\n|; ", _LABELS.strip())
    for names in [group.split(", ")]
    for name in names
}
# Where a name only qualifies the next word, or is no object at all.
_OTHER_SENSES = (
    r"(?:baby|adult|mother) (?=elephant|giraffe|zebra|bear|sheep|cow|horse|bird|animal|lamb)",
    r"passenger (?=train|jet|plane|airplane|bus)|\b(?:train|bus) (?:track|station|stop)s?\b",
    r"\bski (?=slope|lift|pole|resort|hill|trail)|\ban orange (?=and|cat|shirt)|toilet paper",
)
_NAMED = re.compile(rf"\b({'|'.join(sorted(_LABEL_OF, key=len, reverse=True))})(?:e?s)?\b")


def named_objects(text: str) -> list[str]:
    """
    >>> named_objects("Two kids with a hot dog, on a sofa at the train station.")
    ['person', 'hot dog', 'couch']
    """
    text = re.sub("|".join(_OTHER_SENSES), "", " ".join(re.findall(r"[a-z]+", text.lower())))
    return [_LABEL_OF[name] for name in _NAMED.findall(text)]


def annotated_objects(source: str) -> set[str]:
    """COCO's labels in a list of them, or in an input as a run's outputs give it.

    >>> sorted(annotated_objects("image 7: dog, hot dog, cloud"))
    ['dog', 'hot dog']
    """
    names = (x.strip() for x in source.lower().replace("_", " ").rpartition(":")[2].split(","))
    return {_LABEL_OF[name] for name in names if name in _LABEL_OF}


def absent_objects(source: str, references: Iterable[str], text: str) -> Sequence[bool]:
    """For each object that `text` names, whether it is missing from the image."""
    present = annotated_objects(source).union(*map(named_objects, references))
    return [label not in present for label in named_objects(text)]
