package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A commit waits until the primary and one standby have synced it.
var postgresSettings = []string{
	"synchronous_commit=on", "synchronous_standby_names=ANY 1 (n2, n3)", "hot_standby=off", "wal_keep_size=4GB",
	"shared_buffers=1GB", "max_wal_size=8GB", "jit=off",
	"listen_addresses=127.0.0.1", "unix_socket_directories=",
}

// A session waits for its own commit, so it takes many to share a sync. More only cost switches.
const postgresSessions = 64

// postgresInstall runs the programs of the PostgreSQL on this machine.
type postgresInstall struct {
	bin, workDir string
	owner        *syscall.Credential // Set for root, as whom PostgreSQL refuses to run.
}

func findPostgres(workDir string) (p postgresInstall, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if bin, err := output(exec.Command("pg_config", "--bindir")); err == nil {
		preferred, _ := filepath.Glob(filepath.Join(bin, "initdb"))
		found = append(found, preferred...)
	}
	if len(found) == 0 {
		return p, errors.New("found no PostgreSQL server: install one (apt-get install postgresql), or leave it out with --systems")
	}
	p = postgresInstall{bin: filepath.Dir(found[len(found)-1]), workDir: workDir}
	if os.Geteuid() != 0 {
		return p, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return p, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return p, cmp.Or(uidErr, gidErr, os.Chown(workDir, uid, gid))
}

func (p postgresInstall) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.SysProcAttr = p.workDir, &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

// initialize makes the three data folders. A copy of a stopped primary is a base backup.
func (p postgresInstall) initialize() error {
	for _, args := range [][]string{
		{filepath.Join(p.bin, "initdb"), "--username=bench", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", "n1"},
		{"cp", "-Rp", "n1", "n2"},
		{"touch", "n2/standby.signal"},
		{"cp", "-Rp", "n2", "n3"},
	} {
		if _, err := output(p.command(args[0], args[1:]...)); err != nil {
			return err
		}
	}
	return nil
}

func startPostgres(ctx context.Context, t *trial) (eventStore, error) {
	install, err := findPostgres(t.dir)
	if err != nil {
		return nil, err
	}
	if err := install.initialize(); err != nil {
		return nil, err
	}
	addrs, err := freeAddrs(3)
	if err != nil {
		return nil, err
	}
	primary := "postgres://bench@" + addrs[0] + "/postgres?sslmode=disable"
	config, err := pgxpool.ParseConfig(primary)
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(min(t.callers, postgresSessions) + workers + 1)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	for i, addr := range addrs {
		name := fmt.Sprint("n", i+1)
		_, port, _ := net.SplitHostPort(addr)
		args := []string{"-D", name, "-p", port, "-c", "primary_conninfo=" + primary + "&application_name=" + name}
		for _, setting := range postgresSettings {
			args = append(args, "-c", setting)
		}
		if err := t.spawn(name, install.command(filepath.Join(install.bin, "postgres"), args...), syscall.SIGQUIT); err != nil {
			return nil, err
		}
		if err := eventually(ctx, 20*time.Millisecond, func() error { return standbysStream(ctx, pool, i) }); err != nil {
			return nil, err
		}
	}
	t.cleanup(pool.Close)
	_, err = pool.Exec(ctx, postgresSchema)
	return postgresStore{pool}, err
}

func standbysStream(ctx context.Context, pool *pgxpool.Pool, want int) error {
	got, err := postgresStore{pool}.count(ctx, `pg_stat_replication WHERE state = 'streaming' AND sync_state = 'quorum'`)
	if err == nil && got != want {
		err = fmt.Errorf("%d of %d standbys are streaming", got, want)
	}
	return err
}
