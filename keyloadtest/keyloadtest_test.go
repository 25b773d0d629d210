package keyloadtest_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func putAndGet(t *testing.T, c *client.Client, wantRevision uint64) {
	t.Helper()
	put := &commands.PutDocument{Collection: "orders", Id: "o1", Data: []byte(`{"total":42}`)}
	if _, err := c.Commit(t.Context(), "", client.Raw(&commands.Mutation{PutDocument: put})); err != nil {
		t.Fatal(err)
	}
	found, err := client.Call(t.Context(), c, commands.OpGetDocument, &commands.GetDocumentRequest{Collection: "orders", Id: "o1"})
	if err != nil || found.Document.Revision != wantRevision || string(found.Document.Data) != `{"total":42}` {
		t.Fatalf("got %v, %v; want revision %d", found, err, wantRevision)
	}
}

func TestEachStartIsEmptyAndIgnoresTheEnvironment(t *testing.T) {
	t.Setenv("KEYLOAD_KEY", "kl_of_some_other_cluster")
	t.Setenv("KEYLOAD_CA", "absent.pem")
	putAndGet(t, keyloadtest.Start(t), 1)
	putAndGet(t, keyloadtest.Start(t), 1)
}

func TestAClusterOutlivesItsLeader(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	c := cluster.Client()
	putAndGet(t, c, 1)
	leader := cluster.Leader()
	cluster.Stop(leader)
	putAndGet(t, c, 2)
	cluster.Restart(0, 1, 2)
	putAndGet(t, cluster.Connect(client.Config{Addresses: cluster.Addrs()[leader : leader+1], StayPut: true}), 3)
}
