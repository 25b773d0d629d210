package raftnode

import "testing"

func TestAnyNodeTakesWritesAndReads(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	for i, want := range []string{"0:n1", "1:n2", "2:n3"} {
		name := c.nodes[i].config.Name
		same(t, c.nodes[i].write(name+"="+name), want)
		for _, m := range c.nodes {
			same(t, m.read(name), want)
		}
	}
}

func TestWritesOutliveTheLeaderAndARestartOfAll(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, second, third := c.roles()
	same(t, leader.write("a=1"), "0:1")
	leader.kill()
	same(t, second.write("a=2"), "0:1")
	same(t, third.write("b=2"), "1:2")
	second.kill()
	third.kill()
	c.start(c.nodes...)
	same(t, leader.read("b"), "1:2")
	same(t, leader.verify().Consistent, true)
}
