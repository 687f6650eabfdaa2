"""Every state that the deployment can reach with a few files, and what must hold after each event."""

import collections
from typing import NamedTuple

import attrs
import pytest

from materializer.deployment import machine
from materializer.deployment.machine import (
    Deploy,
    Deployment,
    Facts,
    Proposer,
    RebuildFact,
    RebuildOutcome,
    Script,
    ScriptInput,
)


def script(handler, *, consumer="c", companions=(), also=None, **views):
    """Each view is given its definition, and reads a table of its own. All of them read the table `also`."""
    inputs = tuple(ScriptInput(f"table of {view}", "feed", False, (view,)) for view in views)
    if also:
        inputs += (ScriptInput(also, "feed", False, tuple(views)),)
    return Script(handler, f"{handler} {consumer} {also} {views}", consumer, inputs, views, companions)


def search(start, successors, identity):
    """Visits every reachable state once, and returns their number. A failure shows the shortest way to it."""
    ways = {identity(start): ()}
    waiting = collections.deque([start])
    while waiting:
        state = waiting.popleft()
        way = ways[identity(state)]
        try:
            for event, after in successors(state):
                if identity(after) not in ways:
                    ways[identity(after)] = (*way, event)
                    waiting.append(after)
        except AssertionError as error:
            error.add_note(f"after: {', '.join(way)}")
            raise
    return len(ways)


def identity_of(state):
    views = {
        (place, each.built, each.queue, frozenset(each.retired), each.keeper, each.is_dropped, each.failed)
        for place, each in state.views.items()
    }
    scripts = {
        (name, frozenset(each.ids), tuple(each.views.items()), each.heir, each.consumer, each.inputs, each.only_adds)
        for name, each in state.scripts.items()
    }
    return (
        frozenset(views),
        frozenset(scripts),
        tuple(each.ids[0] for each in state.offers),
        frozenset(state.retired_scripts),
    )


def is_retired(state, file):
    return bool([*machine.retired_views(state, file), *machine.retired_handlers(state, file)])


def started(state, file):
    """After a service with this file has become the owner of all its handlers."""
    state = machine.file_seen(state, file)
    for each in file:
        state = machine.owner_started(state, each)
    return state


def check_step(before, after, *, is_deploy):
    """What holds of every event."""
    for place, view in after.views.items():
        old = before.view(place)
        assert set(view.retired).isdisjoint(view.live)
        assert {*old.live, *old.retired} <= {*view.live, *view.retired}, "a definition is forgotten"
        listers = [name for name, each in after.scripts.items() if place in each.views]
        assert len(listers) <= 1, "a view belongs to one handler"
        assert not listers or view.keeper, "a listed view has no keeper"
        assert not view.is_dropped or not (listers or view.keeper)
    assert set(after.retired_scripts).isdisjoint(after.live_scripts)
    assert {*before.live_scripts, *before.retired_scripts} <= {*after.live_scripts, *after.retired_scripts}
    if not is_deploy:
        assert set(before.retired_scripts) <= set(after.retired_scripts), "only a deploy brings a script back"


# One view, whose definitions come from files, deploys and rebuilds.

DEFINITIONS = "abc"


class Definitions(NamedTuple):
    """The deployment, with what the machine only observes, and with what the test expects.

    Attributes:
        chosen: The definition that an owner is about to store, which events may overtake.
        order: The definitions in the order in which they were last put forward.
    """

    state: Deployment
    rebuild: RebuildFact | None = None
    chosen: str | None = None
    order: str = "a"

    @property
    def view(self):
        return self.state.view("v")

    @property
    def is_rebuilding(self):
        return self.rebuild is not None and self.rebuild.outcome is RebuildOutcome.ACTIVE

    def putting_forward(self, definition, state):
        return self._replace(state=state, order=self.order.replace(definition, "") + definition)

    def observing(self, built, rebuild):
        return self._replace(state=machine.observed(self.state, "v", Facts(built, rebuild=rebuild)), rebuild=rebuild)


def without_scripts(state):
    """The search of definitions leaves the scripts to the other one."""
    return attrs.evolve(state, scripts={}, offers=(), retired_scripts=())


def with_file(world, definition):
    view = world.view
    state = without_scripts(machine.file_seen(world.state, [script("h", v=definition)]))
    if definition in (*view.live, *view.retired):
        assert state == world.state, "only the first sight of a file counts"
        return world
    return world.putting_forward(definition, state)


def with_deploy(world, definition, *, is_apply):
    deploy = Deploy(scripts=[script("h", v=definition)], is_apply=is_apply)
    state = without_scripts(machine.deployed(world.state, deploy))
    assert without_scripts(machine.deployed(state, deploy)) == state, "a deploy can be repeated"
    if state == world.state:
        return world
    if not world.is_rebuilding:
        for own in DEFINITIONS:
            assert machine.candidates(state.view("v"), own)[0] == definition, "any owner adopts a deploy"
    return world.putting_forward(definition, state)


def rebuild_events(world):
    built = world.view.built
    if world.is_rebuilding:
        wanted = world.rebuild.fingerprint
        for outcome in (RebuildOutcome.SWAPPED, RebuildOutcome.FAILED, RebuildOutcome.CANCELLED):
            ended = attrs.evolve(world.rebuild, outcome=outcome)
            after = world.observing(wanted if outcome is RebuildOutcome.SWAPPED else built, ended)
            assert after.view.built == (wanted if outcome is RebuildOutcome.SWAPPED else built)
            assert wanted == after.view.built or wanted in after.view.retired, "no file adopts what was given up"
            assert after.view.proposed_by(Proposer.REBUILD) is None
            yield outcome.name.lower(), after
        return
    for definition in DEFINITIONS:
        identifier = "odd" if world.view.seen_rebuild == "even" else "even"
        after = world.observing(built, RebuildFact(identifier, definition, RebuildOutcome.ACTIVE))
        assert all(machine.candidates(after.view, own) == [built] for own in DEFINITIONS)
        yield f"rebuild {definition}", after if definition == built else after.putting_forward(definition, after.state)


def definition_events(world):
    view = world.view
    for definition in DEFINITIONS:
        seen = with_file(world, definition)
        yield f"start {definition}", seen
        yield f"setup {definition}", with_deploy(world, definition, is_apply=False)
        if definition not in view.retired:
            yield f"apply {definition}", with_deploy(world, definition, is_apply=True)
        ranked = machine.candidates(seen.view, definition)
        assert view.built in ranked and set(ranked).isdisjoint(view.retired), "no file brings a definition back"
        newer = [each for each in ranked if each != view.built]
        assert newer == sorted(newer, key=seen.order.index, reverse=True), "the one put forward last is tried first"
        if world.chosen is None:
            for fitting in newer:
                yield f"owner {definition} chooses {fitting}", seen._replace(chosen=fitting)
    if world.chosen is None:
        yield from rebuild_events(world)
        return
    after = world.observing(world.chosen, world.rebuild)._replace(chosen=None)
    assert after.view.built == world.chosen
    if world.chosen in view.retired:
        assert machine.candidates(after.view, world.chosen)[0] == view.intended, "the later deploy still wins"
    yield "it is stored", after


def test_of_a_views_definitions_the_last_one_put_forward_runs_and_none_comes_back():
    def successors(world):
        for event, after in definition_events(world):
            assert set(after.view.retired).isdisjoint(after.view.live)
            assert {*world.view.live, *world.view.retired} <= {*after.view.live, *after.view.retired}
            yield event, after

    def identity(world):
        rebuilding = world.rebuild.fingerprint if world.is_rebuilding else None
        return identity_of(world.state), rebuilding, world.chosen, world.order

    first = machine.observed(started(Deployment(), [script("h", v="a")]), "v", Facts("a"))
    assert search(Definitions(without_scripts(first)), successors, identity) > 500


# Two views and two handlers: lists, inputs, moves, a rename and drops.

FILES = {
    "one": [script("h", v="a")],
    "two": [script("h", v="a", w="x")],
    "renamed": [script("g", v="a", w="x")],
    "split": [script("h", companions=("g",), w="x"), script("g", consumer="d", companions=("h",), v="a")],
    "input": [script("h", also="more", v="a", w="x")],
    "consumer": [script("h", consumer="d", v="a", w="x")],
}


def is_known(state, file):
    return all(each.id in (*state.live_scripts, *state.retired_scripts) for each in file)


def reading(handler, place):
    return handler.consumer, [item.table for item in handler.inputs if place in item.read_by]


def runs(state, file):
    """Whether each of the file's views that is not dropped is with the file's handler, on the file's inputs."""
    return all(
        state.view(place).is_dropped
        or (
            state.view(place).keeper == each.handler
            and reading(state.scripts[each.handler], place) == reading(each, place)
        )
        for each in file
        for place in each.views
    )


def check_it_stays(state, file, older):
    """The file runs once its own services have started, and the older files' services change nothing."""
    state = started(state, file)
    assert runs(state, file)
    for other in older:
        after = started(state, other)
        assert runs(after, file), "an old pod undoes the deploy"
        assert all(after.scripts[each.handler] == state.scripts[each.handler] for each in file)
    for each in file:
        competing = [
            name for name, other in state.scripts.items() if other.heir == each.handler and state.kept_by(name)
        ]
        assert not competing, "two handlers read as one consumer"


def deploy_events(state, name, file, older):
    is_repeat = any(each.id == now.id for each in file for now in state.scripts.values())
    deploys = {"setup": Deploy(scripts=file), "rollback": Deploy(scripts=file, is_apply=True, revives=True)}
    if not is_retired(state, file):
        deploys["apply"] = Deploy(scripts=file, is_apply=True)
    for kind, deploy in deploys.items():
        after = machine.deployed(state, deploy)
        check_step(state, after, is_deploy=True)
        assert identity_of(machine.deployed(after, deploy)) == identity_of(after), "a deploy can be repeated"
        for place, view in state.views.items():
            assert after.view(place).is_dropped == (view.is_dropped and not (deploy.revives and after.lister(place)))
            if view.keeper and (deploy.is_apply or after.lister(place)):
                assert after.view(place).keeper == view.keeper, "a view stays until its new handler has an owner"
        if not is_repeat:
            check_it_stays(after, file, older)
        assert kind != "rollback" or not is_retired(after, file)
        yield f"{kind} {name}", after


def script_events(state, files):
    for name, file in files.items():
        older = [other for other in files.values() if other is not file and is_known(state, other)]
        seen = machine.file_seen(state, file)
        check_step(state, seen, is_deploy=False)
        if not any(is_known(state, [each]) for each in file):
            check_it_stays(seen, file, older)
        yield f"start {name}", seen
        for each in file:
            after = machine.owner_started(seen, each)
            check_step(seen, after, is_deploy=False)
            assert all(after.view(place).is_dropped for place, view in state.views.items() if view.is_dropped)
            yield f"{name} owns {each.handler}", after
        yield from deploy_events(state, name, file, older)
    if state.view("w").last_keeper:
        after = machine.dropped(state, "w")
        check_step(state, after, is_deploy=False)
        assert all(is_retired(after, file) for file in files.values() if any("w" in each.views for each in file))
        yield "drop w", after


def as_built(state):
    """With each kept view's definition adopted, which the other search is about."""
    for place, view in state.views.items():
        if view.keeper and not view.built:
            state = machine.observed(state, place, Facts(view.live[-1]))
    return state


@pytest.mark.parametrize("names", ["one two renamed split", "one two input consumer"])
def test_of_the_scripts_the_last_one_put_forward_runs_and_each_view_has_one_keeper(names):
    files = {name: FILES[name] for name in names.split()}

    def successors(state):
        return ((event, as_built(after)) for event, after in script_events(state, files))

    assert search(Deployment(), successors, identity_of) > 200


# Two services that share the handler `default`. One changes, moves and drops its view v, and the other keeps its w.


def adding(*, names=None, **options):
    return attrs.evolve(script("default", **options), id=None, only_adds=True, names=names or {})


THEIRS = [adding(also="shared", w="x")]
OURS = {
    "plain": [adding(also="shared", v="a")],
    "changed": [adding(v="b")],
    "named": [script("h", consumer="d", also="shared", v="a")],
    "java": [script("default", consumer="j", also="shared", v="a")],
}


def adopted(state, file=()):
    """Once the owners have adopted what they may. That of the `file` has its own definitions too."""
    own = {(one.handler, place): each for one in file for place, each in one.views.items()}
    for place, view in state.views.items():
        if view.keeper:
            state = machine.observed(state, place, Facts(machine.candidates(view, own.get((view.keeper, place)))[0]))
    return state


def standing(state, place):
    """All that decides how a view is kept."""
    lister = state.lister(place)
    return state.view(place).built, lister, lister and reading(state.scripts[lister], place)


def sharing_events(state, name, file):
    [own] = file
    [place] = own.views
    seen = machine.file_seen(state, file)
    check_step(state, seen, is_deploy=False)
    yield f"start {name}", seen

    after = adopted(machine.owner_started(seen, own), file)
    check_step(seen, after, is_deploy=False)
    assert after.view(place).built not in state.view(place).retired, "an old pod brings a definition back"
    if machine.is_retired(state, own, place):
        assert standing(after, place)[1:] == standing(state, place)[1:], "an old pod brings a view or an input back"
    elif not machine.is_live(state, own, place) and own.views[place] not in state.view(place).retired:
        assert standing(after, place)[:2] == (own.views[place], own.handler), "a new file does not run"
    yield f"{name} owns", after

    deploys = {"setup": Deploy(scripts=file), "rollback": Deploy(scripts=file, is_apply=True, revives=True)}
    if not is_retired(state, file):
        deploys["apply"] = Deploy(scripts=file, is_apply=True)
    for kind, deploy in deploys.items():
        after = adopted(machine.deployed(state, deploy))
        check_step(state, after, is_deploy=True)
        assert identity_of(machine.deployed(after, deploy)) == identity_of(after), "a deploy can be repeated"
        if deploy.revives or not machine.stays_dropped(state.view(place), own.views[place]):
            assert standing(after, place)[:2] == (own.views[place], own.handler) and not is_retired(after, file)
        else:
            assert after.view(place).is_dropped
        yield f"{kind} {name}", after


def check_sharing(state, files):
    assert not is_retired(state, THEIRS)
    assert not machine.left_over(state, THEIRS)
    if not state.is_shared("default"):
        return
    shared = state.scripts["default"]
    assert len({item.table for item in shared.inputs}) == len(shared.inputs), "a table is read twice"
    assert all(item.read_by and shared.views.keys() >= set(item.read_by) for item in shared.inputs)
    for file in files.values():
        [own] = file
        [place] = own.views
        assert all(state.lister(each) != "default" for each in machine.left_over(state, file))
        if own.handler == "default" and machine.is_retired(state, own, place):
            assert is_retired(state, file) or shared.views[place] in state.view(place).retired
        elif shared.entries.get(place) == own.entry(place) and state.view(place).built == own.views[place]:
            assert not is_retired(state, file)
            assert set(reading(shared, place)[1]) == set(reading(own, place)[1])


@pytest.mark.parametrize("names", ["plain changed named", "plain java"])
def test_services_that_share_a_handler_leave_each_other_alone_and_no_old_file_brings_anything_back(names):
    files = {"theirs": THEIRS} | {name: OURS[name] for name in names.split()}

    def events(state):
        for name, file in files.items():
            for event, after in sharing_events(state, name, file):
                yield event, after, "v" if file is THEIRS else "w"
        if state.view("v").last_keeper:
            yield "drop v", machine.dropped(state, "v"), "w"

    def successors(state):
        check_sharing(state, files)
        for event, after, other in events(state):
            built, lister, inputs = standing(state, other)
            assert standing(after, other)[:2] == (built, lister), f"{event} touches the other service's view"
            if lister:
                consumer, tables = reading(after.scripts[lister], other)
                assert (consumer, set(tables)) == (inputs[0], set(inputs[1]))
                assert after.view(other).keeper in (state.view(other).keeper, lister)
            assert set(after.view(other).live) == set(state.view(other).live)
            yield event, after

    assert search(Deployment(), successors, identity_of) > 50


def test_a_shared_handler_reads_a_table_once_and_as_the_views_that_were_there_first_rely_on():
    def file(consumer, table, feed, **views):
        inputs = (ScriptInput(table, feed, False, tuple(views), "/db/orders"),)
        return [Script("default", None, consumer, inputs, views, only_adds=True)]

    first, second = file("c", "orders", "feed", v="a"), file("d", "/db/orders", "other", w="x")
    state = started(started(Deployment(), first), second)
    assert state.scripts["default"].consumer == "c"
    assert state.scripts["default"].inputs == (ScriptInput("orders", "feed", False, ("v", "w")),)
    alone = machine.deployed(machine.dropped(state, "v"), Deploy(scripts=second)).scripts["default"]
    assert (alone.consumer, alone.inputs) == ("d", second[0].inputs)


def test_a_view_that_is_taken_out_of_a_file_stays_in_a_shared_handler():
    both, one = [adding(v="a", w="x")], [adding(v="a")]
    state = started(machine.deployed(started(Deployment(), both), Deploy(scripts=one)), one)
    assert state.kept_by("default") == ["v", "w"] and machine.left_over(state, one) == []
    assert not is_retired(state, both) and not is_retired(state, one)
    state = machine.dropped(state, "w")
    assert list(machine.retired_views(state, both)) == ["w"] and not is_retired(state, one)


def test_a_named_handler_beside_a_shared_one_is_not_left_over_for_another_service():
    ours = [script("h", companions=("default",), consumer="d", u="y"), adding(companions=("h",), v="a")]
    assert machine.left_over(started(started(Deployment(), ours), THEIRS), THEIRS) == []


def test_a_handler_that_takes_a_view_and_the_consumer_of_a_shared_one_inherits_nothing():
    state = started(started(Deployment(), OURS["plain"]), THEIRS)
    state = started(state, [script("h", also="shared", v="a")])
    assert (state.kept_by("default"), state.kept_by("h")) == (["w"], ["v"])


def test_a_file_that_was_retired_before_its_handler_came_to_be_shared_adds_nothing():
    older, newer = [script("default", v="a", u="y")], [script("default", v="a")]
    state = started(started(started(Deployment(), older), newer), THEIRS)
    assert started(state, older).kept_by("default") == ["v", "w"]
    assert is_retired(state, older) and not is_retired(state, newer)


@pytest.mark.parametrize("old_has_owned", [True, False])
def test_a_new_destination_takes_the_place_of_the_old_in_a_shared_handler(old_has_owned):
    old, new = [adding(names={"v": "v"}, v="a")], [adding(names={"far": "v"}, far="b")]
    state = started((started if old_has_owned else machine.file_seen)(Deployment(), old), new)
    assert started(state, old).kept_by("default") == ["far"] and is_retired(state, old)


def test_a_command_adds_to_a_shared_handler_only_views_that_have_never_been_kept():
    state = machine.introduced(started(Deployment(), THEIRS), [adding(v="a", w="y")])
    assert state.scripts["default"].views == {"w": "x", "v": "a"} and state.kept_by("default") == ["w", "v"]


# Single histories


def test_a_view_that_apply_leaves_over_is_kept_until_it_is_dropped_and_setup_lets_go_of_it():
    before = started(Deployment(), FILES["two"])
    applied = machine.deployed(before, Deploy(scripts=FILES["one"], is_apply=True))
    assert applied.kept_by("h") == ["v", "w"] and machine.left_over(applied, FILES["one"]) == ["w"]
    assert machine.left_over(machine.dropped(applied, "w"), FILES["one"]) == []
    set_up = machine.deployed(before, Deploy(scripts=FILES["one"]))
    assert set_up.kept_by("h") == ["v"] and machine.left_over(set_up, FILES["one"]) == ["w"]


def test_another_teams_views_are_not_left_over_but_those_of_a_removed_handler_are():
    ours = [script("h", companions=("g",), v="a"), script("g", consumer="d", companions=("h",), w="x")]
    state = started(started(Deployment(), ours), [script("theirs", consumer="e", u="y")])
    assert machine.left_over(state, FILES["one"]) == ["w"]
    split_off = machine.deployed(state, Deploy(scripts=[script("g", consumer="d", w="x")]))
    assert machine.left_over(split_off, FILES["one"]) == []


def test_a_renamed_handler_inherits_the_left_over_views_on_its_consumer():
    renamed = [script("g", also="more", v="a")]
    state = machine.deployed(started(Deployment(), FILES["input"]), Deploy(scripts=renamed, is_apply=True))
    assert sorted(state.kept_by("h")) == ["v", "w"]
    assert started(state, renamed).kept_by("g") == ["v", "w"]


def test_a_view_does_not_wait_with_a_handler_that_has_no_owner():
    deploy = Deploy(scripts=FILES["renamed"], unattended=["h"])
    assert machine.deployed(started(Deployment(), FILES["two"]), deploy).kept_by("g") == ["v", "w"]


def test_a_dropped_view_comes_back_with_another_definition():
    state = machine.dropped(started(Deployment(), FILES["two"]), "w")
    assert started(state, [script("h", v="a", w="y")]).kept_by("h") == ["v", "w"]


def test_an_old_file_is_retired_while_the_newer_definition_is_being_rebuilt():
    old, new = [script("h", v="a")], [script("h", v="b")]
    state = machine.observed(
        started(Deployment(), old), "v", Facts("a", rebuild=RebuildFact("1", "b", RebuildOutcome.ACTIVE))
    )
    state = machine.deployed(state, Deploy(scripts=new, is_apply=True, rebuilt=["v"]))
    assert is_retired(state, old) and not is_retired(state, new)
    failed = machine.observed(state, "v", Facts("a", rebuild=RebuildFact("1", "b", RebuildOutcome.FAILED)))
    assert not is_retired(failed, new)
    assert is_retired(
        machine.observed(failed, "v", Facts("a", rebuild=RebuildFact("1", "b", RebuildOutcome.CANCELLED))), new
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_is_retired_by_one_that_only_adds_or_removes_a_handler(order):
    both = [script("h", companions=("g",), v="a"), script("g", consumer="d", companions=("h",), w="x")]
    older, newer = [FILES["one"], both][::order]
    state = machine.deployed(started(Deployment(), older), Deploy(scripts=newer, is_apply=True))
    assert is_retired(state, older) and not is_retired(state, newer)


def test_a_view_that_passes_between_two_teams_leaves_nothing_over_for_either():
    theirs = [script("g", consumer="d", w="x", u="y")]
    state = machine.deployed(started(Deployment(), FILES["two"]), Deploy(scripts=theirs, is_apply=True))
    assert state.view("w").keeper == "h"
    assert machine.left_over(state, theirs) == machine.left_over(state, FILES["one"]) == []


def test_the_file_of_the_built_definition_is_retired_by_a_deploy_even_if_it_was_never_seen():
    rebuilt = Facts("b", rebuild=RebuildFact("1", "b", RebuildOutcome.SWAPPED))
    state = machine.observed(started(Deployment(), FILES["one"]), "v", rebuilt)
    assert not is_retired(state, [script("h", v="b")])
    state = machine.deployed(state, Deploy(scripts=[script("h", v="c")], is_apply=True))
    assert is_retired(state, [script("h", v="b")])
