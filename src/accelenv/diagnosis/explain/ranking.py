"""Ranking the possible causes by the phrases that were found in a log, and by where they were found."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from accelenv.diagnosis.answer import Advice
from accelenv.diagnosis.causes import Cause, catalogue, contexts
from accelenv.diagnosis.explain import reading
from accelenv.diagnosis.explain.passages import Ends, Passages
from accelenv.diagnosis.explain.phrases import LogLine, Scanner, shown_line
from accelenv.diagnosis.explain.story import LoggedFailure, Story
from accelenv.model.remedy import Change, Remedy

CERTAIN = 75  # a sign with a lower weight could also have another cause
_FIRST, _AFTER_THE_FIRST_FAILURE, _SURVIVED = range(3)
_scanner = functools.lru_cache(maxsize=1)(Scanner)


class Match(NamedTuple):
    cause: Cause
    weight: float
    sighting: LogLine
    follows_from: str | None = None
    failure: LoggedFailure | None = None  # the error that has one of its signs, unless the program survived it
    advice: Advice | None = None  # a fix for this user, in place of the cause's general one
    sign: str = ""  # the weightiest of those that were found

    @property
    def fix(self) -> str:
        return str(self.advice or self.cause.fix)

    @property
    def remedies(self) -> list[Remedy]:
        if self.advice and self.advice.remedies:
            return [each._replace(reason=each.reason or self.cause.title) for each in self.advice.remedies]
        return [*self.cause.remedies, Remedy((Change("edit", self.fix),), self.cause.title)]


class Explanation(NamedTuple):
    causes: list[Match]
    harmless: list[Match]
    excerpt: str = ""  # the log's head, the text around each cause, and its tail; a short log whole. It has no secrets
    last_error: LogLine | None = None  # the error that ended the run, rather than what a launcher said of it
    is_ordinary_error: bool = False
    unrelated: Sequence[Match] = ()  # known messages that aren't why the run ended
    has_unknown_exception: bool = False  # whether `last_error` is an exception in which no cause has a sign
    ending: Sequence[LoggedFailure] = ()  # the chain of errors that ended the run, the first one first
    note: str = ""  # what may help, where there is no cause

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.causes) and self.causes[0].weight < CERTAIN


def explain(blocks: Iterable[bytes]) -> Explanation:
    causes, lists = catalogue().values(), contexts()

    def phrases(term: str) -> list[str]:
        term = term.removeprefix("!")
        return lists[term[1:]] if term.startswith("@") else [term]

    terms = {term for cause in causes for sign in cause.signs for term in sign.split(" & ")}
    scanner = _scanner(frozenset(phrase for term in terms for phrase in phrases(term)))
    ends, passages = Ends(), Passages()
    seen = scanner.scan(ends.watching(map(reading.messages, passages.watching(blocks))))
    story = Story(passages.lines())
    # A phrase that a warning had first may come again in an error.
    in_errors = scanner.scan(_only_the_messages(story.failures))

    def holds(sign: str) -> bool:
        for term in sign.split(" & "):
            is_present = any(each in seen for each in phrases(term))
            is_wanted = not term.startswith("!")
            if is_present != is_wanted:
                return False
        return True

    matches = [
        _match(cause, signs, seen, in_errors, story) for cause in causes if (signs := list(filter(holds, cause.signs)))
    ]
    faults = [match for match in matches if not match.cause.is_harmless and not match.cause.is_note]
    bad_input = next((match.cause for match in matches if match.cause.is_note and match.failure), None)
    unrelated = [match for match in faults if _is_unrelated(match, faults, story)]
    ranked = _ranked([match for match in faults if match not in unrelated], story)
    harmless, ending = [match for match in matches if match.cause.is_harmless], story.ending
    if not ranked and (caught := story.caught) and all(each.sighting.line != caught.line for each in harmless):
        ending = [caught]
    return Explanation(
        ranked,
        harmless,
        ends.excerpt(each.sighting.surroundings for each in ranked),
        shown_line(ending[-1].line, ending[-1].text) if ending else None,
        bool(ending) and not ranked and (bool(bad_input) or all(each.is_ordinary for each in ending)),
        sorted(unrelated, key=lambda match: match.sighting.line),
        _is_unknown(ending, ranked) and ending[-1].kind == "exception" and not ending[-1].is_echo,
        ending,
        f"{bad_input.title}. {bad_input.fix}" if bad_input else "",
    )


def _only_the_messages(failures: list[LoggedFailure]) -> Iterator[bytes]:
    """The log with every other line blank, so that the lines keep their numbers."""
    reached, block = 1, bytearray()
    for number, text in sorted({line: text for each in failures for line, text in each.lines.items()}.items()):
        while number - reached > reading.BLOCK:
            yield bytes(block) + b"\n" * reading.BLOCK
            reached, block = reached + reading.BLOCK, bytearray()
        block += b"\n" * (number - reached) + text.encode()
        reached = number
    yield bytes(block)


def _match(
    cause: Cause, signs: list[str], seen: Mapping[str, LogLine], in_errors: Mapping[str, LogLine], story: Story
) -> Match:
    def sighting(phrase: str) -> LogLine:
        first = seen[phrase]
        again = in_errors.get(phrase, first)
        return first if again.line == first.line or fatal(first) else again

    def fatal(where: LogLine) -> LoggedFailure | None:
        failure = story.failure_at(where.line, where.text)
        return failure if failure and not story.was_survived(failure) else None

    best = max(signs, key=cause.signs.__getitem__)
    phrases = [term for sign in signs for term in sign.split(" & ") if term[0] not in "!@"]
    failure = min(filter(None, map(fatal, map(sighting, phrases))), key=story.order, default=None)
    return Match(cause, cause.signs[best], sighting(best.split(" & ")[0]), failure=failure, sign=best)


def _is_unknown(ending: list[LoggedFailure], faults: list[Match]) -> bool:
    """Whether the run ended with an exception or a crash in which no cause has a sign."""
    return bool(ending) and all(each.failure.origin is not ending[0].origin for each in faults if each.failure)


def _is_unrelated(match: Match, faults: list[Match], story: Story) -> bool:
    """Whether the run ended well, or for a reason that has nothing to do with this match."""
    line, text, _ = match.sighting
    ending = story.ending
    is_end_unknown = _is_unknown(ending, faults)
    if match.cause.id == "process-crashed":  # which a process often does while it shuts down after an exception
        return (
            bool(ending) and ending[-1].kind == "exception" and not ending[-1].is_echo and match.failure not in ending
        )
    if match.failure:
        # When one rank raises an error, the others lose their connection to it or wait in vain.
        return (
            match.failure.is_echo
            and match.weight < CERTAIN
            and is_end_unknown
            and ending[0].kind == "exception"
            and not ending[0].is_echo
            and (ending[0].line < match.failure.line or ending[0].rank != match.failure.rank)
        )
    if not ending:
        was_caught = story.failure_at(line, text) is not None
        return story.finished_after(line) or (story.worked_on_after(line) and (was_caught or match.weight < CERTAIN))
    if any(each.cause.id in match.cause.root_of for each in faults if each.failure):
        return False
    if not (line < ending[-1].line or story.is_warning(line, text)):
        return False
    is_weak_warning = match.weight < CERTAIN and story.is_warning(line, text)
    is_related = any(
        each.involves_the_source_of(text)
        or (not each.is_ordinary and (each.may_concern_accelerators or not is_weak_warning))
        for each in ending
    )
    return not is_related and is_end_unknown


def _ranked(faults: list[Match], story: Story) -> list[Match]:
    places = {match.cause.id: _place(match, faults, story) for match in faults}
    ranked = [_below_its_root(match, faults) for match in faults]
    for match in sorted(ranked, key=lambda match: match.weight):
        if match.follows_from:
            places[match.follows_from] = min(places[match.follows_from], places[match.cause.id])
    ranked.sort(key=lambda match: (places[match.cause.id], -match.weight, match.sighting.line))
    if ranked and ranked[0].weight >= CERTAIN:
        # One cause is certain, so drop the guesses, except its consequences and other readings of the same line.
        return [
            each
            for each in ranked
            if each.follows_from or each.weight >= CERTAIN or each.sighting[:2] == ranked[0].sighting[:2]
        ]
    return ranked


def _place(match: Match, faults: list[Match], story: Story) -> int:
    """Which group the match ranks in. Within a group, the weights decide."""
    fatal = [(each, each.failure) for each in faults if each.failure]
    if own := match.failure:
        is_later = any(
            failure.kind == "exception"
            and not failure.is_echo
            and story.order(failure) < story.order(own)
            and (other.weight >= CERTAIN or (own.is_echo and match.weight < CERTAIN))
            for other, failure in fatal
        )
        return _AFTER_THE_FIRST_FAILURE if is_later else _FIRST
    line, text, _ = match.sighting
    # A message after the last step of work ranks above one that the work went on after, with or without a traceback.
    if story.worked_on_after(line) and not all(story.worked_on_after(each.sighting.line) for each in faults):
        return _SURVIVED
    if not fatal:
        return _FIRST
    error = max((each for each, _ in fatal), key=lambda each: each.weight)
    is_warning = story.is_warning(line, text)
    if error.weight < CERTAIN:
        # An error that fits several causes is often settled by a message about the machine, or about the same topic.
        may_settle_it = not is_warning or match.cause.topic in ("machine", error.cause.topic)
        return _FIRST if may_settle_it else _SURVIVED
    return _SURVIVED if is_warning else _FIRST


def _below_its_root(match: Match, faults: list[Match]) -> Match:
    """If another fault in the log brings this one about, rank this one just below it."""
    roots = [
        other
        for other in faults
        if match.cause.id in other.cause.root_of and other.sighting[:2] != match.sighting[:2] and other.weight >= 60
        # If each of two causes can bring about the other, the one with more weight is the root.
        if other.cause.id not in match.cause.root_of or other.weight > match.weight
    ]
    if root := max(roots, key=lambda other: other.weight, default=None):
        return match._replace(weight=min(match.weight, root.weight - 0.5), follows_from=root.cause.id)
    return match
