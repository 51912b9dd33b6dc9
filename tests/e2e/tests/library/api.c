/* The C interface on the simulated fabric. The argument is "ib" or "opa". */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ibwatch.h>

/* Only a failing test waits this long. */
#define TIMEOUT 120000

#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #condition,           \
                    ibwatch_error());                                                         \
            exit(1);                                                                          \
        }                                                                                     \
    } while (0)
#define FAILS(call, code, cause) CHECK((call) == -(code) && strstr(ibwatch_error(), cause))

static uint32_t fabric;
static ibwatch_gid peer, other;

static ibwatch_gid gid(const char *text)
{
    ibwatch_gid parsed;

    CHECK(ibwatch_gid_parse(text, &parsed) == 0);
    return parsed;
}

static int same(ibwatch_gid a, ibwatch_gid b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static ibwatch *open_scenario(const char *name)
{
    ibwatch_options options = { .size = sizeof options, .scenario = name, .fabric = fabric };
    ibwatch *watcher;

    CHECK(ibwatch_open(&options, &watcher) == 0);
    return watcher;
}

/* The next event of this kind. */
static ibwatch_event *expect(ibwatch *watcher, uint32_t kind)
{
    for (;;) {
        ibwatch_event *event;

        CHECK(ibwatch_wait(watcher, TIMEOUT, &event) == 0);
        if (event->kind == kind)
            return event;
        ibwatch_event_free(event);
    }
}

static uint32_t state(ibwatch *watcher, ibwatch_gid port)
{
    uint32_t answer;

    CHECK(ibwatch_state(watcher, &port, &answer) == 0);
    return answer;
}

static uint32_t path(ibwatch *watcher, ibwatch_gid port, int timeout)
{
    uint32_t answer;

    CHECK(ibwatch_reachable(watcher, &port, 0, timeout, &answer) == 0);
    return answer;
}

/* Version 1 of the ABI: these may only ever be added to. */
static void the_layout_is_the_released_one(void)
{
    CHECK(IBWATCH_EVENT_PORT_DOWN == 2 && IBWATCH_EVENT_DIAGNOSTIC == 22);
    if (sizeof(void *) == 8) {
        CHECK(offsetof(ibwatch_options, sa_lid) == 64);
        CHECK(offsetof(ibwatch_event, gid) == 32);
        CHECK(offsetof(ibwatch_event, context_count) == 160);
    }
}

static void a_snapshot_names_every_port(void)
{
    ibwatch *watcher = open_scenario("quiet");
    ibwatch_event *event;
    uint64_t rows = 0;

    CHECK(ibwatch_register(watcher, IBWATCH_ALL_PORTS | IBWATCH_WITH_SNAPSHOT, NULL, 0, NULL, NULL) == 0);
    while (ibwatch_wait(watcher, TIMEOUT, &event) == 0 && event->kind != IBWATCH_EVENT_SYNCED) {
        rows += event->kind == IBWATCH_EVENT_PORT_STATE && event->state == IBWATCH_STATE_UP;
        if (strncmp(event->name, "gpu002", 6) == 0)
            other = event->gid;
        if (strncmp(event->name, "gpu003", 6) == 0)
            peer = event->gid;
        ibwatch_event_free(event);
    }
    ibwatch_close(watcher);
    CHECK(event && rows > 16 && event->count == rows && strcmp(event->device, "sim0") == 0);
    ibwatch_event_free(event);
}

static void a_listed_port_comes_with_its_context_and_notice(void)
{
    ibwatch *watcher = open_scenario("quiet");
    uint64_t listed;
    int first, second;

    CHECK(ibwatch_register(watcher, IBWATCH_LISTED_PORTS, &peer, 1, &first, &listed) == 0);
    CHECK(ibwatch_wait_synced(watcher, TIMEOUT) == 0);
    CHECK(state(watcher, peer) == IBWATCH_STATE_UP && state(watcher, other) == IBWATCH_STATE_UNKNOWN);
    CHECK(ibwatch_simulate(watcher, IBWATCH_SIM_KILL, &other) == 0);
    CHECK(ibwatch_simulate(watcher, IBWATCH_SIM_KILL, &peer) == 0);

    ibwatch_event *event = expect(watcher, IBWATCH_EVENT_PORT_DOWN);
    CHECK(same(event->gid, peer) && event->lid != 0 && event->state == IBWATCH_STATE_DOWN);
    CHECK(event->trap == 65 && strcmp(event->detail, "report") == 0);
    CHECK(event->notice_size > 16 && event->notice[5] == 65);
    CHECK(event->context == &first && event->context_count == 1);
    CHECK(event->size >= sizeof *event && strstr(event->json, "\"event\":\"port_down\""));
    ibwatch_event_free(event);
    CHECK(state(watcher, peer) == IBWATCH_STATE_DOWN);
    CHECK(path(watcher, peer, TIMEOUT) == IBWATCH_PATH_UNREACHABLE);

    CHECK(ibwatch_register_trap(watcher, 64, &second, NULL) == 0);
    CHECK(ibwatch_wait_synced(watcher, TIMEOUT) == 0);
    CHECK(ibwatch_simulate(watcher, IBWATCH_SIM_REVIVE, &peer) == 0);
    event = expect(watcher, IBWATCH_EVENT_PORT_UP);
    CHECK(event->context_count == 2 && event->contexts[0] == &first && event->contexts[1] == &second);
    ibwatch_event_free(event);
    CHECK(path(watcher, peer, -1) == IBWATCH_PATH_REACHABLE);

    CHECK(ibwatch_unregister(watcher, listed) == 0);
    FAILS(ibwatch_unregister(watcher, listed), ENOENT, "no such registration");
    ibwatch_close(watcher);
}

static void the_descriptor_tells_of_a_listed_group(void)
{
    ibwatch *watcher = open_scenario("quiet");
    ibwatch_gid group = gid("ff12:5a5a:ffff::1");
    struct pollfd fd = { .fd = ibwatch_fd(watcher), .events = POLLIN };
    ibwatch_event *event;

    CHECK(ibwatch_register(watcher, IBWATCH_LISTED_GROUPS, &group, 1, NULL, NULL) == 0);
    ibwatch_event_free(expect(watcher, IBWATCH_EVENT_SYNCED));
    CHECK(poll(&fd, 1, 0) == 0);
    CHECK(ibwatch_wait(watcher, 0, &event) == -ETIMEDOUT && event == NULL);
    CHECK(ibwatch_wait(watcher, 10, &event) == -ETIMEDOUT);

    CHECK(ibwatch_simulate(watcher, IBWATCH_SIM_CREATE_GROUP, &group) == 0);
    CHECK(poll(&fd, 1, TIMEOUT) == 1 && ibwatch_wait(watcher, 0, &event) == 0);
    CHECK(event->kind == IBWATCH_EVENT_GROUP_CREATED && same(event->gid, group));
    CHECK(event->context == NULL && event->context_count == 0 && *event->name == '\0');
    ibwatch_event_free(event);
    ibwatch_close(watcher);
}

static void a_stopped_sm_is_a_gap_and_no_death(void)
{
    ibwatch *watcher = open_scenario("quiet");

    CHECK(ibwatch_register(watcher, IBWATCH_EVERYTHING, NULL, 0, NULL, NULL) == 0);
    CHECK(ibwatch_wait_synced(watcher, TIMEOUT) == 0);
    CHECK(ibwatch_simulate(watcher, IBWATCH_SIM_STOP_SM, NULL) == 0);
    ibwatch_event_free(expect(watcher, IBWATCH_EVENT_GAP));
    CHECK(state(watcher, peer) == IBWATCH_STATE_UNKNOWN);
    CHECK(path(watcher, peer, 50) == IBWATCH_PATH_UNKNOWN);

    ibwatch_event *event = expect(watcher, IBWATCH_EVENT_DIAGNOSTIC);
    CHECK(strstr(event->detail, "the SA at LID") && strstr(event->remedy, "sminfo"));
    ibwatch_event_free(event);
    FAILS(ibwatch_wait_synced(watcher, 0), ETIMEDOUT, "the SA at LID");
    CHECK(strstr(ibwatch_remedy(), "sminfo"));
    ibwatch_close(watcher);
}

static void set_rails(ibwatch *watcher, uint32_t action, const ibwatch_gid *rails, int count)
{
    while (count-- > 0)
        CHECK(ibwatch_simulate(watcher, action, &rails[count]) == 0);
}

/* The next event about a host must be this one. */
static void expect_host(ibwatch *watcher, uint32_t kind, uint64_t down, void *context)
{
    for (;;) {
        ibwatch_event *event;
        int is_host;

        CHECK(ibwatch_wait(watcher, TIMEOUT, &event) == 0);
        CHECK(event->kind != IBWATCH_EVENT_PORT_DOWN && event->kind != IBWATCH_EVENT_PORT_UP);
        is_host = strncmp(event->kind_name, "host_", 5) == 0;
        CHECK(!is_host || (event->kind == kind && event->count == down && event->context == context));
        CHECK(!is_host || (!strcmp(event->name, "gpu003") && strstr(event->detail, "gpu003")));
        ibwatch_event_free(event);
        if (is_host)
            return;
    }
}

static void a_listed_host_gives_one_event_for_each_change(void)
{
    ibwatch *watcher = open_scenario("quiet");
    ibwatch_gid rails[2];
    uint64_t ports, hosts;
    int found = 0;

    CHECK(ibwatch_register(watcher, IBWATCH_ALL_PORTS | IBWATCH_WITH_SNAPSHOT, NULL, 0, NULL, &ports) == 0);
    while (found < 2) {
        ibwatch_event *event = expect(watcher, IBWATCH_EVENT_PORT_STATE);

        if (strncmp(event->name, "gpu003 ", 7) == 0)
            rails[found++] = event->gid;
        ibwatch_event_free(event);
    }
    FAILS(ibwatch_register_hosts(watcher, NULL, NULL, NULL), EINVAL, "hosts is NULL");
    FAILS(ibwatch_register_hosts(watcher, "", NULL, NULL), EINVAL, "it is empty");
    FAILS(ibwatch_register_hosts(watcher, "gpu[4-1]", NULL, NULL), EINVAL, "a range is");
    FAILS(ibwatch_register_hosts(watcher, "ff12::1", NULL, NULL), EINVAL, "multicast");
    CHECK(ibwatch_register_hosts(watcher, "gpu[002-004],gpu007", &found, &hosts) == 0);
    CHECK(ibwatch_unregister(watcher, ports) == 0);

    set_rails(watcher, IBWATCH_SIM_KILL, rails, 1);
    expect_host(watcher, IBWATCH_EVENT_HOST_DEGRADED, 1, &found);
    set_rails(watcher, IBWATCH_SIM_KILL, rails + 1, 1);
    expect_host(watcher, IBWATCH_EVENT_HOST_DOWN, 2, &found);
    CHECK(ibwatch_unregister(watcher, hosts) == 0);
    ibwatch_close(watcher);
}

static void each_bad_list_keeps_its_cause(void)
{
    ibwatch *w = open_scenario("quiet");
    ibwatch_gid mixed[] = { peer, gid("ff12::1") };
    ibwatch_gid scope[] = { gid("ff12::1"), gid("ff13::1") };
    ibwatch_gid flags[] = { gid("ff12::1"), gid("ff22::1") };

    FAILS(ibwatch_register(w, IBWATCH_LISTED_PORTS, mixed, 2, NULL, NULL), EINVAL, "ff12::1: it is a multicast");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_GROUPS, mixed, 2, NULL, NULL), EINVAL, "begins with ff");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_GROUPS, scope, 2, NULL, NULL), EINVAL, "scope is 3");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_GROUPS, flags, 2, NULL, NULL), EINVAL, "flags are 2");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_PORTS, mixed, 0, NULL, NULL), EINVAL, "empty");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_PORTS, NULL, 1, NULL, NULL), EINVAL, "gids is NULL");
    FAILS(ibwatch_register(w, IBWATCH_ALL_PORTS, mixed, 1, NULL, NULL), EINVAL, "takes none");
    FAILS(ibwatch_register(w, IBWATCH_LISTED_PORTS, mixed, SIZE_MAX, NULL, NULL), E2BIG, "at most 16384");
    FAILS(ibwatch_register(w, 99, NULL, 0, NULL, NULL), EINVAL, "no interest");
    ibwatch_close(w);
}

static void null_is_refused_everywhere(void)
{
    ibwatch *w = open_scenario("quiet");
    ibwatch_event *event;
    uint32_t answer;
    char text[IBWATCH_GID_TEXT_SIZE];

    FAILS(ibwatch_open(NULL, NULL), EINVAL, "watcher is NULL");
    FAILS(ibwatch_register(NULL, IBWATCH_ALL_PORTS, NULL, 0, NULL, NULL), EINVAL, "watcher");
    FAILS(ibwatch_register_trap(NULL, 65, NULL, NULL), EINVAL, "watcher");
    FAILS(ibwatch_unregister(NULL, 1), EINVAL, "watcher");
    FAILS(ibwatch_wait(NULL, 0, &event), EINVAL, "watcher");
    FAILS(ibwatch_wait(w, 0, NULL), EINVAL, "event");
    FAILS(ibwatch_wait_synced(NULL, 0), EINVAL, "watcher");
    FAILS(ibwatch_fd(NULL), EINVAL, "watcher");
    FAILS(ibwatch_state(NULL, &peer, &answer), EINVAL, "watcher");
    FAILS(ibwatch_state(w, NULL, &answer), EINVAL, "gid");
    FAILS(ibwatch_state(w, &peer, NULL), EINVAL, "state");
    FAILS(ibwatch_reachable(NULL, &peer, 0, 0, &answer), EINVAL, "watcher");
    FAILS(ibwatch_reachable(w, NULL, 0, 0, &answer), EINVAL, "gid");
    FAILS(ibwatch_reachable(w, &peer, 0, 0, NULL), EINVAL, "path");
    FAILS(ibwatch_simulate(NULL, IBWATCH_SIM_KILL, &peer), EINVAL, "watcher");
    FAILS(ibwatch_simulate(w, IBWATCH_SIM_KILL, NULL), EINVAL, "gid");
    FAILS(ibwatch_gid_parse(NULL, &other), EINVAL, "text");
    FAILS(ibwatch_gid_parse("fe80::1", NULL), EINVAL, "gid");
    FAILS(ibwatch_gid_format(NULL, text, sizeof text), EINVAL, "gid");
    FAILS(ibwatch_gid_format(&peer, NULL, sizeof text), EINVAL, "text");
    ibwatch_event_free(NULL);
    ibwatch_shutdown(NULL);
    ibwatch_close(NULL);
    ibwatch_close(w);
}

static void gids_are_read_and_written(void)
{
    ibwatch_gid port = gid("0x7");
    char text[8];

    CHECK(ibwatch_gid_format(&port, text, 8) == 0 && strcmp(text, "fe80::7") == 0);
    FAILS(ibwatch_gid_format(&port, text, 7), ENOSPC, "needs 8 bytes");
    FAILS(ibwatch_gid_parse("fe80:::\x1b", &port), EINVAL, "'fe80:::\\x1b'");
}

static void options_of_a_later_version_work_unless_they_are_used(void)
{
    struct {
        ibwatch_options known;
        uint64_t newer;
    } later = { { .size = sizeof later, .scenario = "quiet" }, 0 };
    ibwatch *watcher;

    CHECK(ibwatch_open(&later.known, &watcher) == 0);
    ibwatch_close(watcher);
    later.known.socket = "/nonexistent/ibwatch.sock";
    FAILS(ibwatch_open(&later.known, &watcher), EINVAL, "both");
    later.known.scenario = NULL;
    FAILS(ibwatch_open(&later.known, &watcher), ENOENT, "cannot reach the daemon");
    later.known.socket = NULL;
    later.known.scenario = "quiet";
    later.newer = 1;
    FAILS(ibwatch_open(&later.known, &watcher), ENOTSUP, "lacks");
    CHECK(watcher == NULL);
    later.known.size = 0;
    FAILS(ibwatch_open(&later.known, &watcher), EINVAL, "sizeof");
    later.known.size = sizeof later.known;
    later.known.device = "sim9";
    FAILS(ibwatch_open(&later.known, &watcher), ENODEV, "no such device");
    later.known.scenario = "nonesuch";
    FAILS(ibwatch_open(&later.known, &watcher), EINVAL, "no scenario");
}

static void *register_and_wait(void *watcher)
{
    ibwatch_event *event;
    uint64_t number;
    int result = ibwatch_register(watcher, IBWATCH_ALL_GROUPS, NULL, 0, NULL, &number);

    while (result == 0 && (result = ibwatch_wait(watcher, -1, &event)) == 0)
        ibwatch_event_free(event);
    FAILS(result, ESHUTDOWN, "closed");
    return NULL;
}

static void shutting_down_ends_the_waits_of_other_threads(void)
{
    ibwatch *watcher = open_scenario("quiet");
    pthread_t threads[4];

    FAILS(ibwatch_unregister(watcher, 0), ENOENT, "no such");
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, register_and_wait, watcher) == 0);
    CHECK(path(watcher, peer, TIMEOUT) == IBWATCH_PATH_REACHABLE);
    ibwatch_shutdown(watcher);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(strstr(ibwatch_error(), "no such")); /* Each thread has its own. */
    ibwatch_close(watcher);
}

/* If the library's thread took the signal, that would end the process. */
static void signals_are_left_to_the_program(void)
{
    ibwatch *watcher = open_scenario("quiet");
    sigset_t usr1, before;
    int got;

    CHECK(ibwatch_register_hosts(watcher, "gpu002", NULL, NULL) == 0);
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &usr1, &before) == 0 && !sigismember(&before, SIGUSR1));
    CHECK(kill(getpid(), SIGUSR1) == 0);
    CHECK(path(watcher, peer, TIMEOUT) == IBWATCH_PATH_REACHABLE);
    CHECK(sigwait(&usr1, &got) == 0 && got == SIGUSR1);
    ibwatch_close(watcher);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2 && *ibwatch_error() == '\0');
    fabric = strcmp(argv[1], "opa") == 0 ? IBWATCH_FABRIC_OMNI_PATH : IBWATCH_FABRIC_INFINIBAND;

    the_layout_is_the_released_one();
    a_snapshot_names_every_port(); /* It finds `peer` and `other` for the rest. */
    a_listed_port_comes_with_its_context_and_notice();
    the_descriptor_tells_of_a_listed_group();
    a_stopped_sm_is_a_gap_and_no_death();
    a_listed_host_gives_one_event_for_each_change();
    each_bad_list_keeps_its_cause();
    null_is_refused_everywhere();
    gids_are_read_and_written();
    options_of_a_later_version_work_unless_they_are_used();
    shutting_down_ends_the_waits_of_other_threads();
    signals_are_left_to_the_program();
    puts("all passed");
    return 0;
}
