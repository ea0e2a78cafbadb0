"""The test that spares a role's pattern from being compiled rejects no name that it matches."""

import random
from re import _parser

from streamminer_connectors.tables import column_names


def generate_match(nodes, generator):
    text = ""
    for operation, argument in nodes:
        match operation.name:
            case "LITERAL":
                text += chr(argument)
            case "IN":
                text += generate_match([generator.choice(argument)], generator)
            case "BRANCH":
                text += generate_match(generator.choice(argument[1]), generator)
            case "SUBPATTERN":
                text += generate_match(argument[-1], generator)
            case "MAX_REPEAT":
                assert argument[:2] == (0, 1)
                text += generate_match(argument[2], generator) * generator.randrange(2)
            case name:
                assert name == "ASSERT"
    return text


def test_every_match_of_a_role_pattern_is_a_concatenation_of_its_literals():
    generator = random.Random(1)
    for patterns in column_names.load_vocabulary()["roles"].values():
        for pattern in patterns:
            nodes = _parser.parse(column_names._expand_pattern(pattern))
            literals = column_names._list_literals(pattern)
            for _ in range(300):
                text = generate_match(nodes, generator)
                assert column_names._is_concatenation(text, literals), (pattern, text)
            assert not column_names._is_concatenation("zzzqqq", literals)
