// Package backup moves backups between files and nodes, so that no file is ever half a backup.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/server"
)

// A Source writes a backup.
type Source func(context.Context, io.Writer) error

// Create checks what source writes, and then gives it the name, or sends it to standard output for
// "-". It replaces a file only with consent.
func Create(name string, yes bool, source Source) (server.BackupInfo, error) {
	if name == "-" {
		if terminal.Is(os.Stdout) {
			return server.BackupInfo{}, options.Usagef("a backup is binary; name a file, or redirect standard output")
		}
		return copyChecked(terminal.UntilSignal(), os.Stdout, source)
	}
	replacing, err := mayReplace(name, yes)
	if err != nil {
		return server.BackupInfo{}, err
	}
	ctx := terminal.UntilSignal()
	pending, err := disk.NewDraft(name)
	if err != nil {
		return server.BackupInfo{}, fmt.Errorf("cannot write %s: %w", name, errors.Unwrap(err))
	}
	defer pending.Discard()
	// INVARIANT(backup-is-whole-or-absent): A backup gets its name only once every byte is checked.
	info, err := copyChecked(ctx, pending, source)
	if err != nil {
		return info, fmt.Errorf("%w; %s was not written", err, name)
	}
	if _, err := os.Lstat(name); err == nil && !replacing && !yes {
		return info, fmt.Errorf("%s has appeared meanwhile, and was left as it is; choose another name", name)
	}
	return info, pending.Publish()
}

func mayReplace(name string, yes bool) (exists bool, err error) {
	existing, err := os.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !existing.Mode().IsRegular():
		return true, options.Usagef("%s is not a regular file; name one, or - for standard output", name)
	case yes:
		return true, nil
	}
	return true, terminal.Confirm("replace the file " + name)
}

func copyChecked(ctx context.Context, w io.Writer, source Source) (server.BackupInfo, error) {
	bar := terminal.Bytes("Backing up", terminal.Unknown)
	defer bar.Close()
	r, feed := io.Pipe()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()
	written := make(chan error, 1)
	go func() {
		err := source(ctx, io.MultiWriter(w, feed, bar))
		feed.CloseWithError(err)
		written <- err
	}()
	info, checked := server.VerifyBackup(r)
	r.CloseWithError(checked)
	if err := <-written; ctx.Err() != nil {
		return info, context.Cause(ctx)
	} else if err != nil {
		return info, err
	}
	return info, checked
}
