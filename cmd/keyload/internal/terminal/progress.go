package terminal

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// Unknown is the total of work whose size is not known.
const Unknown = -1

// A Bar shows progress on standard error, if that is a terminal.
type Bar struct{ bar *progressbar.ProgressBar }

// Count starts a bar for some number of items.
func Count(doing string, total int64, items string) Bar {
	return newBar(doing, total, progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(items))
}

// Bytes starts a bar that counts what is written to it.
func Bytes(doing string, total int64) Bar {
	return newBar(doing, total, progressbar.OptionShowCount(), progressbar.OptionShowBytes(true))
}

// Spinner shows that work is going on.
func Spinner(doing string) Bar { return newBar(doing, Unknown) }

func newBar(doing string, total int64, more ...progressbar.Option) Bar {
	if !Is(os.Stderr) || total == 0 {
		return Bar{}
	}
	return Bar{progressbar.NewOptions64(total, append(more,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(doing), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true),
	)...)}
}

// Set says how much is done.
func (b Bar) Set(done int64) {
	if b.bar != nil {
		_ = b.bar.Set64(done)
	}
}

func (b Bar) Write(p []byte) (int, error) {
	if b.bar != nil {
		_ = b.bar.Add(len(p))
	}
	return len(p), nil
}

// Close takes the bar off the screen.
func (b Bar) Close() {
	if b.bar != nil {
		_ = b.bar.Exit()
		_ = b.bar.Clear()
	}
}

// Reading opens a file, or standard input for "-", and shows how much of it has been read until it
// is closed. Reads fail once ctx has ended.
func Reading(ctx context.Context, doing, name string) (io.ReadCloser, error) {
	file, size := os.Stdin, int64(Unknown)
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, err
		}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	return &progressReader{ctx, file, Bytes(doing, size)}, nil
}

type progressReader struct {
	ctx  context.Context
	file *os.File
	bar  Bar
}

func (r *progressReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	n, err := r.file.Read(p)
	_, _ = r.bar.Write(p[:n])
	return n, err
}

func (r *progressReader) Close() error {
	r.bar.Close()
	return r.file.Close()
}
