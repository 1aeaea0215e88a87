/* A stand-in for libdcmi.so, the Ascend driver's management library. It is as strict as the real
 * one is said to be: it aborts on concurrent calls, and on a call from the fault callback. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/inotify.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "dcmi.h"
#include "state.h"

enum { MOST = 256, ANY = -1, RESET_FINISHED = (int)0x8C2FA009 };

/* ---- Every call ---- */

static atomic_int busy, initialised;
static _Thread_local int in_callback;

static int enter(const char *symbol) {
    if (in_callback || atomic_exchange(&busy, 1)) {
        fprintf(stderr, "libdcmi stub: %s was called %s\n", symbol,
                in_callback ? "from the fault callback" : "during another call");
        abort();
    }
    while (exists(AT("hang/%s", symbol))) usleep(5000);
    if ((strncmp(symbol, "dcmiv2_", 7) == 0) != (number(AT("api"), 1) == 2)) return UNSUPPORTED;
    if (!initialised && !strstr(symbol, "_init")) return NOT_READY;
    return (int)number(AT("fail/%s", symbol), 0);
}

#define CALL(symbol, parameters, body)   \
    int symbol parameters {              \
        int code = enter(#symbol);       \
        if (code == 0) code = (body);    \
        busy = 0;                        \
        return code;                     \
    }

/* A call on one chip, which v1 names by card and device, and v2 by logic id. */
#define V1(symbol, body, ...) \
    CALL(dcmi_##symbol, (int card, int device, ##__VA_ARGS__), ({ int chip = find(card, device); reach(chip) ?: (body); }))
#define V2(symbol, body, ...) CALL(dcmiv2_##symbol, (int chip, ##__VA_ARGS__), reach(chip) ?: (body))
#define BOTH(v1, v2, ...) V1(v1, __VA_ARGS__) V2(v2, __VA_ARGS__)
#define GIVE(out, ...) (*(out) = __VA_ARGS__, 0)

/* ---- Identity. A chip is its logic id, which is unlike its other ids on purpose. ---- */

static int all_chips(unsigned *chips) { return entries(AT("chips"), 10, chips, MOST); }
static int per_card(void) { return (int)number(AT("chips_per_card"), 1); }
static int card_of(int chip) { return chip / per_card() * 2 + 1; }
static int physical(int chip) { return (int)number(OF(chip, "physical"), chip); }
static int cores(void) { return (int)number(AT("cores"), 0); }
static int is_310p(void) { return strncmp(line(AT("chip_name")).text, "310P", 4) == 0; }

/* Only the chips that answered at the last initialisation can be named. */
static enum { UNSEEN, NOT_UP, ENROLLED } roll[MOST];
static int known(int chip) { return chip >= 0 && chip < MOST && roll[chip] == ENROLLED ? 0 : BAD_DEVICE; }
static int reach(int chip) { return known(chip) ?: exists(OF(chip, "lost")) ? NOT_READY : 0; }

static int find(int card, int device) {
    int fits = card > 0 && card % 2 == 1 && device >= 0 && device < per_card();
    return fits ? card / 2 * per_card() + device : -1;
}

static int card_list(int *count, int *cards, int capacity) {
    unsigned chips[MOST];
    *count = 0;
    for (int i = 0, n = all_chips(chips); i < n; i++) {
        if ((int)chips[i] % per_card() != 0 || roll[chips[i]] == UNSEEN) continue;
        if (*count == capacity) return BAD_ARGUMENT;
        cards[(*count)++] = known((int)chips[i]) ? -1 : card_of((int)chips[i]);
    }
    return 0;
}

static int device_list(int *list, int *count, int capacity) {
    unsigned chips[MOST];
    *count = 0;
    for (int i = 0, n = all_chips(chips); i < n; i++) {
        if (*count == capacity) return BAD_ARGUMENT;
        if (!known((int)chips[i])) list[(*count)++] = (int)chips[i];
    }
    return 0;
}

static int logic_of(unsigned wanted, unsigned *logic) {
    unsigned chips[MOST];
    for (int i = 0, n = all_chips(chips); i < n; i++)
        if (physical((int)chips[i]) == (int)wanted) return GIVE(logic, chips[i]);
    return NO_DEVICE;
}

static int give_text(char *out, size_t capacity, Text text) {
    if (!text.text[0]) return UNSUPPORTED;
    if (strlen(text.text) >= capacity) return BAD_ARGUMENT;
    put(out, capacity, text);
    return 0;
}

static struct chip_info chip_info(void) {
    struct chip_info info = {.type = "Ascend", .version = "V1", .cores = (u32)cores()};
    put(info.name, sizeof info.name, line(AT("chip_name")));
    return info;
}

static int elabel(int card, struct elabel *out) {
    *out = (struct elabel){.product = "Atlas", .maker = "nobody"};
    put(out->serial, sizeof out->serial, format("STUB%04d", card));
    return 0;
}

static int near_cpus(int chip, char *out, int *length) {
    if (is_310p()) return UNSUPPORTED;
    Text cpus = format("%d-%d", chip / 4 * 24, chip / 4 * 24 + 23);
    *length = (int)strlen(cpus.text);
    return give_text(out, 32, cpus);
}

static int address(int chip, int type, int port, struct ip_addr *ip, struct ip_addr *mask) {
    if (is_310p()) return UNSUPPORTED;
    if (type != 1 || port != 0 || ip->type != 0) return BAD_ARGUMENT;
    *ip = (struct ip_addr){{198, 51, 100, (u8)(physical(chip) + 1)}, 0};
    return GIVE(mask, (struct ip_addr){{255, 255, 255, 0}, 0});
}

static int initialise(void) {
    unsigned chips[MOST];
    for (int i = 0, n = all_chips(chips); i < n; i++) {
        int chip = (int)chips[i];
        roll[chip] = exists(OF(chip, "absent")) ? UNSEEN : exists(OF(chip, "late")) || exists(OF(chip, "lost")) ? NOT_UP : ENROLLED;
    }
    initialised = 1;
    return 0;
}

CALL(dcmi_init, (void), initialise())
CALL(dcmiv2_init, (void), initialise())
CALL(dcmi_get_dcmi_version, (char *out, unsigned size), give_text(out, size, format("25.0.stub")))
CALL(dcmiv2_get_dcmi_version, (char *out, unsigned size), give_text(out, size, format("26.0.stub")))
CALL(dcmi_get_card_list, (int *count, int *cards, int capacity), card_list(count, cards, capacity))
CALL(dcmiv2_get_device_list, (int *list, int *count, int capacity), device_list(list, count, capacity))
CALL(dcmiv2_get_all_device_count, (int *count), ({ unsigned chips[MOST]; GIVE(count, all_chips(chips)); }))
CALL(dcmi_get_device_num_in_card, (int card, int *count), known(find(card, 0)) ?: GIVE(count, per_card()))
CALL(dcmi_get_device_logic_id, (int *logic, int card, int device), known(find(card, device)) ?: GIVE(logic, find(card, device)))
CALL(dcmi_get_card_id_device_id_from_logicid, (int *card, int *device, unsigned chip),
     known((int)chip) ?: (*card = card_of((int)chip), GIVE(device, (int)chip % per_card())))
CALL(dcmi_get_device_phyid_from_logicid, (int chip, int *out), known(chip) ?: GIVE(out, physical(chip)))
CALL(dcmiv2_get_chip_phy_id_by_dev_id, (int chip, int *out), known(chip) ?: GIVE(out, physical(chip)))
CALL(dcmi_get_device_logicid_from_phyid, (unsigned id, unsigned *out), logic_of(id, out))
CALL(dcmiv2_get_dev_id_by_chip_phy_id, (unsigned id, unsigned *out), logic_of(id, out))
CALL(dcmi_get_npu_work_mode, (int card, u8 *out), known(find(card, 0)) ?: GIVE(out, 1))
CALL(dcmi_get_card_elabel_v2, (int card, struct elabel *out), known(find(card, 0)) ?: elabel(card, out))
V2(get_device_elabel_info, elabel(card_of(chip), out), struct elabel *out)
V1(get_device_chip_info, GIVE(out, chip_info()), struct chip_info *out)
BOTH(get_device_chip_info_v2, get_device_chip_info, GIVE(out, (struct chip_info_v2){chip_info(), "stub"}), struct chip_info_v2 *out)
BOTH(get_device_type, get_device_type, GIVE(out, 0), int *out)
BOTH(get_device_board_info, get_device_board_info, GIVE(out, (struct board_info){(u32)number(AT("board"), 0), 1, 2, (u32)chip}), struct board_info *out)
BOTH(get_mainboard_id, get_mainboard_id, GIVE(out, (u32)number(AT("mainboard"), 0)), u32 *out)
V1(get_product_type, give_text(out, (size_t)size, line(AT("product"))), char *out, int size)
BOTH(get_device_pcie_info_v2, get_device_pcie_info, GIVE(out, (struct pcie_info){.vendor = 0x19e5, .bus = 0xC1u + (u32)chip}), struct pcie_info *out)
BOTH(get_device_die_v2, get_device_die_id, GIVE(out, (struct die_id){{0xD1E00000, (u32)kind, (u32)physical(chip), 0xA, 0xB}}), int kind, struct die_id *out)
BOTH(get_affinity_cpu_info_by_device_id, get_affinity_cpu_info_by_dev_id, near_cpus(chip, out, length), char *out, int *length)
V1(get_device_ip, address(chip, type, port, ip, mask), int type, int port, struct ip_addr *ip, struct ip_addr *mask)
V1(get_netdev_brother_device, exists(AT("brothers")) ? GIVE(out, (int)number(AT("brothers"), card ^ 2)) : UNSUPPORTED, int *out)
CALL(dcmi_set_multi_die_policy, (int policy), (unlink(AT("die_policy").text), append(AT("die_policy"), format("%d\n", policy)), 0))
CALL(dcmi_get_multi_die_policy, (int *out), GIVE(out, (int)number(AT("die_policy"), 0)))

/* ---- Health ---- */

static int faults(int chip, unsigned *codes) { return entries(OF(chip, "faults"), 16, codes, 128); }

static int health(int chip, unsigned *out) {
    unsigned codes[128];
    *out = 0;
    for (int i = 0, n = faults(chip, codes); i < n; i++) {
        unsigned severity = (unsigned)number(OF(chip, "faults/%08X", codes[i]), 0);
        if (severity > *out) *out = severity;
    }
    return 0;
}

/* The caller gives no capacity, and gets as many entries as there are processes. */
static int processes(int chip, struct process *list, int *count) {
    *count = (int)number(OF(chip, "processes"), 0);
    for (int i = 0; i < *count; i++) list[i] = (struct process){4000 + i, 512ul << 20};
    return 0;
}

static struct { void (*callback)(struct event *); struct event_filter filter; int chip, changes; FILE *log; } subscriber;

static void *deliver_events(void *unused) {
    char changes[4096];
    in_callback = 1;
    while (read(subscriber.changes, changes, sizeof changes) != 0) {
        struct event event = {.fault = {.name = "a stub's fault", .raised_at = (u64)time(NULL)}};
        struct fault_event *it = &event.fault;
        struct event_filter *filter = &subscriber.filter;
        clearerr(subscriber.log);
        while (fscanf(subscriber.log, "%hu %x %hhu %hhu", &it->device, &it->code, &it->severity, &it->assertion) == 4) {
            if ((filter->flags & 1 && it->code != filter->event) || (filter->flags & 2 && it->severity < filter->severity) ||
                (filter->flags & 4 && it->node_type != filter->node_type) || (subscriber.chip != ANY && subscriber.chip != it->device))
                continue;
            subscriber.callback(&event);
            /* The pointer is good only during the call. */
            it->code = it->device = 0xFFFF;
        }
    }
    return unused;
}

static int subscribe(int chip, struct event_filter filter, void (*callback)(struct event *)) {
    pthread_t thread;
    if (subscriber.callback) return IN_USE;
    if (!callback || filter.flags > 7) return BAD_ARGUMENT;
    subscriber = (typeof(subscriber)){callback, filter, chip, inotify_init1(IN_CLOEXEC), fopen(AT("events").text, "re")};
    if (!subscriber.log || inotify_add_watch(subscriber.changes, AT("events").text, IN_MODIFY) < 0) return INTERNAL;
    /* Earlier events are not replayed. */
    fseek(subscriber.log, 0, SEEK_END);
    return pthread_create(&thread, NULL, deliver_events, NULL) ? INTERNAL : 0;
}

BOTH(get_device_health, get_device_health, health(chip, out), unsigned *out)
BOTH(get_device_errorcode_v2, get_device_error_code_list, capacity < 128 ? BAD_ARGUMENT : GIVE(count, faults(chip, codes)), int *count, unsigned *codes, unsigned capacity)
BOTH(get_device_network_health, get_device_network_health, is_310p() ? UNSUPPORTED : GIVE(out, (int)number(OF(chip, "network"), 0)), int *out)
BOTH(get_device_resource_info, get_device_proc_mem_info, processes(chip, list, count), struct process *list, int *count)
CALL(dcmi_subscribe_fault_event, (int card, int device, struct event_filter filter, void (*callback)(struct event *)),
     card == ANY && device == ANY ? subscribe(ANY, filter, callback) : known(find(card, device)) ?: subscribe(find(card, device), filter, callback))
CALL(dcmiv2_subscribe_fault_event, (int chip, struct event_filter filter, void (*callback)(struct event *)),
     (chip == ANY ? 0 : known(chip)) ?: subscribe(chip, filter, callback))

/* ---- Reset. These calls reach a lost chip too. ---- */

static int note(int chip, const char *what) {
    append(AT("resets"), format("%d %s\n", physical(chip), what));
    return 0;
}

static void reboot_group(int chip) {
    int size = (int)number(AT("reset_group"), 1);
    for (int member = chip / size * size; member < (chip / size + 1) * size; member++) {
        unsigned codes[128];
        if (!exists(OF(member, ""))) continue;
        if (number(OF(member, "processes"), 0) > 0) note(member, "killed-processes");
        unlink(OF(member, "lost").text);
        append(OF(member, "booting"), format("\n"));
        for (int i = 0, n = faults(member, codes); i < n; i++) {
            unlink(OF(member, "faults/%08X", codes[i]).text);
            append(AT("events"), format("%d %X 0 0\n", member, codes[i]));
        }
        append(AT("events"), format("%d %X 0 2\n", member, RESET_FINISHED));
    }
}

static int reset(int chip, int channel) {
    Text way = line(OF(chip, "reset"));
    if (channel != 0 && channel != 1) return BAD_ARGUMENT;
    if (is_310p() && chip % per_card() != 0) return UNSUPPORTED;
    note(chip, channel == 1 ? "in-band" : "out-of-band");
    if (!strcmp(way.text, "fails") || (channel == 1 && !strcmp(way.text, "out-of-band"))) return RESET_FAILED;
    reboot_group(chip);
    return 0;
}

static int rescan(int chip) {
    return note(chip, "rescan") ?: strcmp(line(OF(chip, "reset")).text, "fails") ? 0 : NO_DEVICE;
}

/* After a reset it first says 3, "booted", which is not yet 16, "ready". */
static int boot_status(int chip) { return unlink(OF(chip, "booting").text) == 0 ? 3 : 16; }

#define EVEN_IF_LOST(v1, v2, body, ...)                                                                                   \
    CALL(dcmi_##v1, (int card, int device, ##__VA_ARGS__), ({ int chip = find(card, device); known(chip) ?: (body); })) \
    CALL(dcmiv2_##v2, (int chip, ##__VA_ARGS__), known(chip) ?: (body))

EVEN_IF_LOST(set_device_reset, reset_device, reset(chip, channel), int channel)
EVEN_IF_LOST(get_device_outband_channel_state, get_device_outband_channel_state, GIVE(out, (int)number(AT("outband"), 1)), int *out)
EVEN_IF_LOST(pre_reset_soc, pre_reset_device, note(chip, "prepare"))
EVEN_IF_LOST(rescan_soc, rescan_device, rescan(chip))
BOTH(get_device_boot_status, get_device_boot_status, GIVE(out, boot_status(chip)), int *out)

/* ---- Slices. The file of each holds its template, whose name starts with its cores. ---- */

static int slices(int chip, unsigned *ids) { return entries(OF(chip, "slices"), 10, ids, 32); }
static int cores_of(Text template) { return strncmp(template.text, "vir", 3) ? 0 : atoi(template.text + 3); }

static int free_cores(int chip) {
    unsigned ids[32];
    int left = cores();
    for (int i = 0, n = slices(chip, ids); i < n; i++) left -= cores_of(line(OF(chip, "slices/%u", ids[i])));
    return left;
}

static struct resources resources(int aic) {
    u64 memory = (u64)number(AT("memory_mib"), 0) * (u64)aic / (u64)cores();
    u16 cpus = (u16)(number(AT("cpus"), 0) * aic / cores());
    return (struct resources){.computing = {.aic = (float)aic, .memory = memory, .device_aicpu = cpus}};
}

static int create_slice(int chip, const struct slice_request *request, struct slice_created *out) {
    Text template = format("%.32s", request->template);
    u32 id = request->id;
    if (cores_of(template) <= 0) return BAD_ARGUMENT;
    if (id == 0xFFFFFFFF)
        for (id = 100 + 16 * (u32)physical(chip); exists(OF(chip, "slices/%u", id));) id++;
    if (exists(OF(chip, "slices/%u", id)) || cores_of(template) > free_cores(chip)) return IN_USE;
    append(OF(chip, "slices/%u", id), template);
    if (exists(AT("dev")) && mknod(AT("dev/vdavinci%u", id).text, S_IFCHR | 0666, makedev(121, id))) return INTERNAL;
    return GIVE(out, (struct slice_created){.id = id, .bus = 0xC1, .group = id % 4});
}

static int destroy_slice(int chip, unsigned id) {
    if (unlink(OF(chip, "slices/%u", id).text)) return BAD_ARGUMENT;
    unlink(AT("dev/vdavinci%u", id).text);
    return 0;
}

static int query_slice(int chip, struct slice_query *query) {
    Text template = line(OF(chip, "slices/%u", query->id));
    struct slice_info *info = &query->info;
    if (!template.text[0]) return BAD_ARGUMENT;
    *info = (struct slice_info){.vf = query->id % 16, .group = query->id % 4, .has = resources(cores_of(template))};
    put(info->name, sizeof info->name, template);
    info->has.base.group = info->group;
    info->has.computing.slice_utilization = 37;
    info->has.computing.slice_memory = 3072;
    info->has.computing.slice_memory_free = 1024;
    return 0;
}

static int total_resource(int chip, struct total_resource *out) {
    *out = (struct total_resource){.groups = 4, .has = resources(cores())};
    return GIVE(&out->count, (u32)slices(chip, out->ids));
}

static int super_pod(int chip, struct super_pod *out) {
    *out = (struct super_pod){.device = 0x10000u + (u32)physical(chip), .scale = 384};
    Text seat = line(AT("super_pod"));
    return sscanf(seat.text, "%u %u %u %u", &out->id, &out->server, &out->chassis, &out->type) == 4 ? 0 : UNSUPPORTED;
}

#define COUNTS(type, base) ({ \
    struct type *counts = out; \
    for (u32 i = 0; i < 16; i++) counts->tx[i] = base + 100 + i, counts->rx[i] = base + 200 + i, counts->crc[i] = 300 + i; \
    0; })
#define SIZED(type, body) (*size == sizeof(struct type) ? (body) : BAD_ARGUMENT)

static int device_info(int chip, int command, unsigned sub, void *out, unsigned *size) {
    if (command == 12 && sub == 1) return SIZED(super_pod, super_pod(chip, out));
    if (command == 16 && sub == 3) return SIZED(hccs_counts, COUNTS(hccs_counts, 0));
    if (command == 16 && sub == 5 && exists(AT("brothers"))) return SIZED(hccs_counts_64, COUNTS(hccs_counts_64, (1ull << 32)));
    if (command == 56 && sub == 0) return SIZED(sio_errors, GIVE((struct sio_errors *)out, (struct sio_errors){11, 12, {0}}));
    if (command != 52) return BAD_ARGUMENT;
    if (sub == 0 || sub == 5) return SIZED(slice_query, query_slice(chip, out));
    if (sub == 1) return SIZED(total_resource, total_resource(chip, out));
    if (sub != 2) return BAD_ARGUMENT;
    return SIZED(free_resource, GIVE((struct free_resource *)out, (struct free_resource){4, 0, resources(free_cores(chip))}));
}

V1(create_vdevice, create_slice(chip, request, out), const struct slice_request *request, struct slice_created *out)
V1(set_destroy_vdevice, destroy_slice(chip, id), unsigned id)
BOTH(get_device_info, get_device_info, device_info(chip, command, sub, out, size), int command, unsigned sub, void *out, unsigned *size)

/* ---- Readings. Each is unlike the others, so that two cannot be swapped unseen. ---- */

static int one_of(int kind, unsigned kinds, unsigned *out, unsigned value) {
    return kind >= 0 && kind < 32 && kinds >> kind & 1 ? GIVE(out, value) : BAD_ARGUMENT;
}

static u64 memory(void) { return (u64)number(AT("memory_mib"), 0); }

BOTH(get_device_temperature, get_device_temperature, GIVE(out, 40 + physical(chip)), int *out)
BOTH(get_device_power_info, get_device_power_info, is_310p() ? UNSUPPORTED : GIVE(out, 935), int *out)
CALL(dcmi_mcu_get_power_info, (int card, int *out), known(find(card, 0)) ?: is_310p() ? GIVE(out, 425) : UNSUPPORTED)
BOTH(get_device_voltage, get_device_voltage, GIVE(out, 85), unsigned *out)
BOTH(get_device_frequency, get_device_frequency, one_of(kind, 1 << 1 | 1 << 6 | 1 << 7 | 1 << 9, out, 1000u + 100u * (unsigned)kind), int kind, unsigned *out)
BOTH(get_device_utilization_rate, get_device_utilization_rate, one_of(kind, 1 << 2 | 1 << 6 | 7 << 12, out, 50u + (unsigned)kind), int kind, unsigned *out)
BOTH(get_device_multi_utilization_rate, get_device_multi_utilization_rate, GIVE(out, (struct utilization){64, 62, 52, 63, {0}}), struct utilization *out)
BOTH(get_device_hbm_info, get_device_hbm_info, is_310p() ? UNSUPPORTED : GIVE(out, (struct hbm_info){memory(), 1600, 3000, 33, 21}), struct hbm_info *out)
V1(get_device_memory_info_v3, is_310p() ? GIVE(out, (struct memory_info){.size = memory(), .available = memory() - 2000, .frequency = 1100, .utilization = 9}) : UNSUPPORTED, struct memory_info *out)
BOTH(get_device_ecc_info, get_device_ecc_info, kind == (is_310p() ? 0 : 2) ? GIVE(out, (struct ecc_info){1, 2, 3, 4, 5, 6, 7}) : UNSUPPORTED, int kind, struct ecc_info *out)

static int hccs_rates(struct hccs_rates *out) {
    if (strncmp(line(AT("chip_name")).text, "910B", 4) && !exists(AT("brothers"))) return UNSUPPORTED;
    if (out->milliseconds < 1 || out->milliseconds > 1000) return BAD_ARGUMENT;
    for (int i = 0; i < 16; i++) out->total_tx += out->tx[i] = i + 0.5, out->total_rx += out->rx[i] = i + 0.25;
    return 0;
}

static int pcie_rates(struct pcie_rates *out) {
    if (is_310p()) return UNSUPPORTED;
    if (out->milliseconds < 1 || out->milliseconds > 2000) return BAD_ARGUMENT;
    return GIVE(out, (struct pcie_rates){out->milliseconds, {1, 3, 2}, {4, 6, 5}, {7, 9, 8}, {99}, {11, 13, 12}, {14, 16, 15}, {17, 19, 18}});
}

V1(get_hccs_link_bandwidth_info, hccs_rates(out), struct hccs_rates *out)
BOTH(get_pcie_link_bandwidth_info, get_pcie_link_bandwidth_info, pcie_rates(out), struct pcie_rates *out)
