package disk_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/keyload/keyload/jepsen/disk"
)

// The test binary doubles as the process under test, which runs a script of file operations.
func TestMain(m *testing.M) {
	script := os.Getenv("DISK_SCRIPT")
	if script == "" {
		os.Exit(m.Run())
	}
	for step := range strings.SplitSeq(script, ";") {
		if err := perform(strings.Fields(step)); err != nil {
			fmt.Print(err)
			os.Exit(1)
		}
	}
}

func perform(step []string) error {
	switch step[0] {
	case "rename":
		return os.Rename(step[1], step[2])
	case "remove":
		return os.Remove(step[1])
	case "create":
		return os.WriteFile(step[1], []byte(step[2]), 0o600)
	case "overwrite":
		file, err := os.OpenFile(step[1], os.O_WRONLY, 0)
		if err == nil {
			_, err = file.WriteAt([]byte(step[2]), 0)
		}
		return err
	}
	file, err := os.Open(step[1])
	if err != nil {
		return err
	}
	return file.Sync()
}

func diskWithOneFile(t *testing.T) (*disk.Disk, string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a"), []byte("old!"), 0o600); err != nil {
		t.Fatal(err)
	}
	d, err := disk.New(dir)
	if err != nil {
		t.Fatal(err)
	}
	return d, dir
}

// run gives what the script printed, and how it ended.
func run(d *disk.Disk, dir, script string) string {
	result := make(chan string)
	go func() {
		runtime.LockOSThread()
		if err := d.Attach(); err != nil {
			result <- err.Error()
			return
		}
		cmd := exec.Command("/proc/self/exe")
		cmd.Dir, cmd.Env = dir, []string{"DISK_SCRIPT=" + script, "GORACE=atexit_sleep_ms=0"}
		out, _ := cmd.Output()
		result <- fmt.Sprintf("%s(%s)", out, cmd.ProcessState)
	}()
	return <-result
}

func expectFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		got[entry.Name()] = string(content)
	}
	if !maps.Equal(got, want) {
		t.Errorf("the folder holds %v, want %v", got, want)
	}
}

func TestPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	for script, want := range map[string]map[string]string{
		"overwrite a new":                          {"a": "old!"},
		"overwrite a longer":                       {"a": "old!"},
		"overwrite a new; sync a":                  {"a": "new!"},
		"overwrite a new; sync a; overwrite a x":   {"a": "new!"},
		"create b new; sync b":                     {"a": "old!"},
		"create b new; sync .":                     {"a": "old!", "b": ""},
		"create b new; sync b; sync .":             {"a": "old!", "b": "new"},
		"create b new; sync b; rename b a":         {"a": "old!"},
		"create b new; sync b; rename b a; sync .": {"a": "new"},
		"remove a":         {"a": "old!"},
		"remove a; sync .": {},
		"overwrite a new; sync a; rename a b; sync b ": {"a": "new!"},
	} {
		t.Run(script, func(t *testing.T) {
			d, dir := diskWithOneFile(t)
			if got := run(d, dir, script); got != "(exit status 0)" {
				t.Fatal(got)
			}
			if _, err := d.CutPower(nil); err != nil {
				t.Fatal(err)
			}
			expectFiles(t, dir, want)
		})
	}
}

func TestFullDiskRefusesWrites(t *testing.T) {
	d, dir := diskWithOneFile(t)
	d.Set(disk.Health{Full: true})
	if got := run(d, dir, "overwrite a new"); got != "write a: no space left on device(exit status 1)" {
		t.Error(got)
	}
	expectFiles(t, dir, map[string]string{"a": "old!"})
}

func TestTornWriteLeavesItsFirstHalf(t *testing.T) {
	d, dir := diskWithOneFile(t)
	d.TearAt([]byte("34"))
	if got := run(d, dir, "overwrite a abcd; overwrite a 1234"); got != "(signal: killed)" {
		t.Error(got)
	}
	expectFiles(t, dir, map[string]string{"a": "12cd"})
}
