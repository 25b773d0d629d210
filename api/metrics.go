package api

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

const (
	metricPrefix = "keyload_"
	codeOK       = "OK"
)

// metrics counts requests. Every label's values come from the catalog or the list of codes.
type metrics struct {
	registry     *prometheus.Registry
	requests     *prometheus.CounterVec
	authFailures *prometheus.CounterVec
	streams      prometheus.Gauge
	receives     prometheus.Gauge
	proposals    prometheus.Counter
	byOperation  map[*commands.Operation]func() operationMetrics
}

// operationMetrics saves a lookup by label for each request.
type operationMetrics struct {
	ok      prometheus.Counter
	seconds prometheus.Observer
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(prometheus.WrapRegistererWithPrefix(metricPrefix, registry))
	m := &metrics{
		registry:     registry,
		requests:     add.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "Requests that ended, by operation and code."}, []string{"operation", "code"}),
		authFailures: add.NewCounterVec(prometheus.CounterOpts{Name: "authentication_failures_total", Help: "Requests whose key was refused or could not be checked."}, []string{"code"}),
		streams:      add.NewGauge(prometheus.GaugeOpts{Name: "open_streams", Help: "Open follows and tails."}),
		receives:     add.NewGauge(prometheus.GaugeOpts{Name: "waiting_receives", Help: "Receives that wait for something to fall due."}),
		proposals:    add.NewCounter(prometheus.CounterOpts{Name: "proposals_total", Help: "Callers' commands that this node sent to the log."}),
		byOperation:  map[*commands.Operation]func() operationMetrics{},
	}
	seconds := add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "request_seconds", Help: "Time from a request's arrival to its reply, waiting included.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
	}, []string{"operation"})
	for _, op := range append(commands.Operations(), backupOp) {
		m.byOperation[op] = sync.OnceValue(func() operationMetrics {
			return operationMetrics{m.requests.WithLabelValues(op.Name, codeOK), seconds.WithLabelValues(op.Name)}
		})
	}
	return m
}

func (m *metrics) observe(r *Request, code string) {
	op := m.byOperation[r.call.Op]()
	op.seconds.Observe(time.Since(r.started).Seconds())
	if code == codeOK {
		op.ok.Inc()
	} else {
		m.requests.WithLabelValues(r.call.Op.Name, code).Inc()
	}
}

// Metrics returns what the caller may see at this moment. It needs no leader.
func (s *Service) Metrics(ctx context.Context, caller Caller) prometheus.Gatherer {
	g := gauges{prometheus.NewRegistry(), map[string]*prometheus.GaugeVec{}}
	s.gaugeNode(g)
	s.gaugeMembers(g)
	s.gaugeArchive(g)
	// INVARIANT(metrics-name-nothing): The names of tenants, queues and groups need the permission monitor.
	if s.machine.Admit(fsm.Call{Op: monitorOp, Request: &commands.PlainRequest{Meta: new(commands.Meta)}, KeyID: caller.KeyID}, fsm.MayMonitor) == nil {
		s.gaugeBacklogs(ctx, g)
	}
	return prometheus.Gatherers{s.metrics.registry, g.registry}
}

// gauges collects the figures of one scrape.
type gauges struct {
	registry *prometheus.Registry
	byName   map[string]*prometheus.GaugeVec
}

func (g gauges) set(name, help string, value float64, labels prometheus.Labels) {
	if g.byName[name] == nil {
		var names []string
		for label := range labels {
			names = append(names, label)
		}
		g.byName[name] = promauto.With(g.registry).NewGaugeVec(prometheus.GaugeOpts{Name: metricPrefix + name, Help: help}, names)
	}
	g.byName[name].With(labels).Set(value)
}

func (g gauges) total(name, help string, value uint64) {
	promauto.With(g.registry).NewCounter(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}).Add(float64(value))
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func (s *Service) gaugeNode(g gauges) {
	raft, store := s.node.Stats(), s.node.Store().Stats()
	g.set("ready", "1 if the node votes and can serve.", flag(s.Ready()), nil)
	g.set("leader", "1 if this node leads.", flag(raft.Leader), nil)
	g.set("leader_contact_seconds", "Time since a leader, or on the leader a majority, was heard.", s.node.Contact().Seconds(), nil)
	g.total("leader_changes_total", "Changes of leader that this node has seen.", raft.LeaderChanges)
	g.total("snapshots_sent_total", "Snapshots that this node has begun to send.", raft.SnapshotsSent)
	g.total("snapshots_installed_total", "Times that this node caught up from a snapshot.", raft.SnapshotsInstalled)
	g.set("cluster_version", "The version whose rules the cluster follows.", float64(s.node.Version()), nil)
	g.set("diverged_at", "The log entry that this node decided otherwise than other members, or 0.", float64(raft.Diverged), nil)
	g.set("raft_term", "The current term.", float64(raft.Term), nil)
	g.set("raft_last_index", "The last entry in this node's log.", float64(raft.LastIndex), nil)
	g.set("raft_commit_index", "The last entry known to be committed.", float64(raft.CommitIndex), nil)
	g.set("raft_applied_index", "The last entry applied.", float64(raft.AppliedIndex), nil)
	g.set("raft_waiting_bytes", "Size of the commands that wait for their outcome.", float64(raft.WaitingBytes), nil)
	g.set("log_bytes", "Size of the Raft log on disk.", float64(raft.LogBytes), nil)
	g.set("store_bytes", "Size of the store's segments.", float64(store.FileBytes), nil)
	g.set("store_dead_bytes", "How much of that is replaced or removed, and has yet to be freed.", float64(store.DeadBytes), nil)
	g.set("store_unsaved_bytes", "Size of the changes that are in the log but not yet in the store's segments.", float64(store.OverlayBytes), nil)
	g.total("store_written_bytes_total", "What checkpoints and the cleaner have written.", uint64(store.WrittenBytes))
	g.set("checkpoints_failing", "1 while the last checkpoint has failed, and is being tried again.", flag(store.Stalled != nil), nil)
	g.set("snapshot_refused", "1 while this node cannot take the snapshot that it needs.", flag(raft.SnapshotRefused != ""), nil)
	now := s.node.Now().UnixNano()
	g.set("unfinished_erase_seconds", "Age of the oldest erase whose bytes may still be on this node's disk, or 0.", time.Duration(now-cmp.Or(raft.OldestErase, now)).Seconds(), nil)
	g.set("disk_free_bytes", "Free space on the data folder's disk.", float64(raft.FreeBytes), nil)
	g.set("disk_low", "1 while new data is refused for lack of space.", flag(s.node.LowDisk()), nil)
	g.set("held_bytes", "Size of the requests and replies held for callers.", float64(s.memory.Used()), nil)
	g.total("evicted_connections_total", "Stalled connections that were closed to free memory.", uint64(s.memory.Evictions()))
	if status, err := s.machine.Status(); err == nil {
		g.set("position", "The position of the last command applied.", float64(status.Position), nil)
		g.set("paused", "1 while a restored cluster waits for cluster/resume.", flag(status.Paused), nil)
	}
}

// gaugeMembers reports on the leader only, so that a cluster has one series for each member.
func (s *Service) gaugeMembers(g gauges) {
	if !s.node.IsLeader() {
		return
	}
	status, _ := s.members.status(s.node)
	for _, member := range status.Members {
		labels := prometheus.Labels{"member": member.Name}
		g.set("member_reachable", "1 if the member answers the leader.", flag(member.Reachable), labels)
		g.set("member_max_cluster_version", "The newest cluster version that the member supports.", float64(member.MaxVersion), labels)
		g.set("replication_lag_entries", "Log entries that the member has yet to apply.", float64(member.Lag), labels)
	}
}

func (s *Service) gaugeBacklogs(ctx context.Context, g gauges) {
	found, err := s.machine.Gauges(ctx, s.node.Now())
	if err != nil {
		_ = s.problem(err) // Logs damage. The other figures are still worth having.
		return
	}
	g.set("pins", "Groups and feeds that keep events from being purged.", float64(found.Pins), nil)
	g.set("deletions_unreclaimed", "Deletions whose data is still being reclaimed.", float64(found.Unreclaimed), nil)
	g.set("schedules_overdue_seconds", "The longest that a schedule has been waiting for its turn.", found.SchedulesOverdue.Seconds(), nil)
	for name, partitions := range found.FailingSchedules {
		labels := prometheus.Labels{"tenant": name[0], "database": name[1], "schedule": name[2]}
		g.set("schedule_failing", "Partitions in which a schedule cannot enqueue.", float64(partitions), labels)
	}
	for kind, backlogs := range map[string][]fsm.Backlog{"queue": found.Queues, "group": found.Groups} {
		for _, b := range backlogs {
			labels := prometheus.Labels{"tenant": b.Tenant, "database": b.Database, kind: b.Name}
			g.set(kind+"_lag", "Unfinished items in all partitions, those that are due later included.", float64(b.Lag), labels)
			g.set(kind+"_ready", "Items that are due and not leased, in all partitions.", float64(b.Ready), labels)
			g.set(kind+"_blocked", "Ready items that wait behind a dead or backing-off item of their key.", float64(b.Blocked), labels)
			g.set(kind+"_dead", "Dead items, in all partitions.", float64(b.Dead), labels)
			g.set(kind+"_oldest_ready_seconds", "The longest that any ready item has been due.", b.Oldest.Seconds(), labels)
		}
	}
}
