package worker

import "time"

// A claim is the jobs of one partition that one receive brought.
type claim struct {
	partition *partition
	runs      []run
	lease     time.Duration
	arrived   time.Time
	// clock fires when the lease is first due for renewal. Most runs are over by then, and so need no
	// timer of their own.
	clock    *time.Timer
	finished int // runs; guarded by the worker's lock
}

// splitClaims splits a batch by partition, and then into runs: the jobs of one key, in order, or one
// job without a key.
func splitClaims(b batch) (claims []*claim) {
	if len(b.jobs) == 0 {
		return nil
	}
	type line struct{ partition, key string }
	now, byPartition, byKey := time.Now(), map[string]*claim{}, make(map[line]int, len(b.jobs))
	var c *claim
	for i := range b.jobs {
		job := &b.jobs[i]
		if i == 0 || job.partition != b.jobs[i-1].partition {
			if c = byPartition[job.partition]; c == nil {
				c = &claim{lease: b.lease, arrived: now}
				if job.partition == b.jobs[len(b.jobs)-1].partition {
					c.runs = make([]run, 0, len(b.jobs)-i)
				}
				byPartition[job.partition], claims = c, append(claims, c)
			}
		}
		// INVARIANT(worker-keeps-key-order): The jobs of one key go to one handler, in order.
		if job.Key != "" {
			if at, known := byKey[line{job.partition, job.Key}]; known {
				c.runs[at].jobs = append(c.runs[at].jobs, *job)
				continue
			}
			byKey[line{job.partition, job.Key}] = len(c.runs)
		}
		c.runs = append(c.runs, run{claim: c, jobs: b.jobs[i : i+1 : i+1], since: b.since})
		c.runs[len(c.runs)-1].refs.Store(1)
	}
	return claims
}

func (c *claim) startClock() {
	c.clock = time.AfterFunc(time.Until(c.runs[0].renewAt()), func() {
		for i := range c.runs {
			c.runs[i].reach(renewalDue)
		}
	})
}
