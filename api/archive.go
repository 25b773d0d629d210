package api

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/raftnode"
)

func showArchive(a *raftnode.ArchiveStatus) *commands.ArchiveStatus {
	if a == nil {
		return nil
	}
	at := func(nanoseconds int64) *timestamppb.Timestamp {
		if nanoseconds == 0 {
			return nil
		}
		return timestamppb.New(time.Unix(0, nanoseconds))
	}
	shown := &commands.ArchiveStatus{Time: at(a.Time), Lag: durationpb.New(a.Lag.Round(time.Millisecond)), LastBase: at(a.Base), LastGap: at(a.Gap), Error: a.Error}
	if a.Index > 0 {
		shown.Position = &a.Position
	}
	return shown
}

func (s *Service) gaugeArchive(g gauges) {
	a := s.node.Archive()
	if a == nil {
		return
	}
	g.set("archive_position", "The last position that can be restored from the archive.", float64(a.Position), nil)
	g.set("archive_lag_seconds", "Age of the oldest commit that cannot be restored from the archive yet, or 0.", a.Lag.Seconds(), nil)
	g.set("archive_failing", "1 while the archive cannot be written or expired.", flag(a.Error != ""), nil)
	g.set("archive_last_base_timestamp_seconds", "When the archive's newest base was taken, or 0.", time.Duration(a.Base).Seconds(), nil)
	g.set("archive_last_gap_timestamp_seconds", "When history was last found to be lost to the archive, or 0.", time.Duration(a.Gap).Seconds(), nil)
}
