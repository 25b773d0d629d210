package api

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/raftnode"
)

// besideAnOlderMember returns the service of n1, in a cluster that n2 holds at version 1.
func besideAnOlderMember(t *testing.T) (s *Service, machine *hooked, upgrade func()) {
	dir := t.TempDir()
	check(t, secrets.Init(dir))
	keys, err := secrets.Load(dir)
	check(t, err)
	var configs [2]raftnode.Config
	var peers []string
	for i := range configs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		configs[i] = raftnode.Config{Name: fmt.Sprint("n", i+1), Dir: t.TempDir(), Listener: listener, Secrets: keys, MinFreeBytes: 1}
		peers = append(peers, listener.Addr().String())
	}
	open := func(cfg raftnode.Config, maxVersion uint32, machine *hooked) *raftnode.Node {
		cfg.Peers, cfg.MaxVersion = peers, maxVersion
		node, err := raftnode.Open(cfg, func(s *store.Store) raftnode.Machine {
			machine.Machine = fsm.New(s)
			return machine
		})
		check(t, err)
		t.Cleanup(func() { check(t, node.Close()) })
		return node
	}
	machine = new(hooked)
	node, older := open(configs[0], fsm.Version, machine), open(configs[1], 1, new(hooked))
	if !watch.Poll(t.Context(), time.Minute, node.Ready) {
		t.Fatal("no cluster formed")
	}
	return New(node, machine.Machine, Limits{}, slog.New(slog.DiscardHandler)), machine, func() {
		check(t, older.Close())
		configs[1].Listener = nil // It comes back on another port.
		open(configs[1], fsm.Version, new(hooked))
	}
}

func acceptJSON(s *Service, name, body string) error {
	_, err := s.Accept(Call{Op: commands.ByName(name), Encoding: wire.JSON, Body: []byte(body)})
	return err
}

func TestANewerRequestIsRefusedWithTheMemberToUpgrade(t *testing.T) {
	s, _, _ := besideAnOlderMember(t)
	check(t, acceptJSON(s, "commit", `{"command_id":"c1","mutations":[{"enqueue":{"queue":"q","data":1}}]}`))
	for _, c := range []struct{ name, body, feature string }{
		{"commit", `{"command_id":"c1","mutations":[{"enqueue":{"queue":"q","data":1,"priority":1}}]}`, "mutations[0].enqueue.priority"},
		{"documents/list", `{"collection":"c","after":"a"}`, "after"},
		{"documents/get-many", `{"collection":"c","ids":["a"]}`, "documents/get-many"},
	} {
		var err error
		want := "FormatUnsupported: " + c.feature + " needs cluster version 2, which the cluster reaches once every member supports it; upgrade n2"
		if !watch.Poll(t.Context(), time.Minute, func() bool {
			err = acceptJSON(s, c.name, c.body)
			return !errors.Is(err, commands.Unavailable) // As during an election.
		}) || fmt.Sprint(err) != want || commands.Retryable(err) || commands.AsProblem(err).Stored {
			t.Errorf("got %v", err)
		}
	}
}

func TestANodeThatHasYetToApplyARaiseRefusesNothing(t *testing.T) {
	s, machine, upgrade := besideAnOlderMember(t)
	raising := make(chan struct{})
	machine.before.Store(new(func() {
		close(raising)
		time.Sleep(300 * time.Millisecond)
	}))
	upgrade()
	<-raising
	check(t, acceptJSON(s, "documents/get-many", `{"collection":"c","ids":["a"]}`))
}

func TestARefusalSaysWhatHoldsTheVersionBack(t *testing.T) {
	tooNew := &commands.VersionError{Feature: "priority", Since: 2}
	for want, got := range map[string]error{
		"Unavailable: priority needs cluster version 2, which the cluster is about to reach; try again": heldBack(tooNew, nil, nil),
		"FormatUnsupported: priority needs cluster version 2, which the cluster reaches once every member supports it; " +
			"upgrade n1 and n2, and start or remove n3": heldBack(tooNew, []string{"n1", "n2"}, []string{"n3"}),
	} {
		if got.Error() != want {
			t.Errorf("got %v", got)
		}
	}
}
