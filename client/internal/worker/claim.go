package worker

import "time"

// A claim is the jobs that one receive took in one turn of a partition.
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

// splitClaims splits a batch into claims, and each into runs: the jobs of one key, in order, or one
// job without a key.
func splitClaims(b batch) (claims []*claim) {
	now := time.Now()
	for jobs := b.jobs; len(jobs) > 0; {
		n := 1
		for n < len(jobs) && jobs[n].partition == jobs[0].partition {
			n++
		}
		c, byKey := &claim{runs: make([]run, 0, n), lease: b.lease, arrived: now}, make(map[string]int, n)
		for i := range jobs[:n] {
			// INVARIANT(worker-keeps-key-order): The jobs of one key go to one handler, in order.
			if job := &jobs[i]; job.Key != "" {
				if at, known := byKey[job.Key]; known {
					c.runs[at].jobs = append(c.runs[at].jobs, *job)
					continue
				}
				byKey[job.Key] = len(c.runs)
			}
			c.runs = append(c.runs, run{claim: c, jobs: jobs[i : i+1 : i+1], since: b.since})
			c.runs[len(c.runs)-1].refs.Store(1)
		}
		claims, jobs = append(claims, c), jobs[n:]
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
