//go:build deploy

package deploy_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

func TestAlertsUseMetricsThatANodeServes(t *testing.T) {
	cluster, ctx := keyloadtest.StartCluster(t, 1, func(c *server.Config) { c.Archive.URL = t.TempDir() }), patient(t)
	c := cluster.Client()
	queue := client.NewQueue[int](c, "jobs")
	check(t, queue.Configure(ctx, &commands.Settings{MaxMessages: new(uint64(1))}))
	check(t, queue.Schedule("s").Put(ctx, 1, client.ScheduleConfig{Cron: "* * * * *"}))
	_, err := client.Call(ctx, c, commands.OpCreateGroup, &commands.CreateGroupRequest{Group: "g", Source: &commands.GroupSource{Topic: "t"}})
	check(t, err)
	cluster.Advance(2 * time.Minute) // The second tick finds the queue full.

	served, err := localcluster.Fetch(ctx, http.DefaultTransport, cluster.Nodes[0].URL()+"/metrics", cluster.AdminKey(), nil)
	check(t, err)
	rules, err := os.ReadFile("alerts.yaml")
	check(t, err)
	for _, name := range regexp.MustCompile(`keyload_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(string(served), "# TYPE "+name+" ") {
			t.Errorf("no node serves %s", name)
		}
	}
}
