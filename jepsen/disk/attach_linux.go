package disk

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported reports whether Attach works on this system.
const Supported = true

// Plain write is not among these, or every network send would wait too. Files written that way
// grow at their end, and a power cut takes them back to their synced size.
var intercepted = []uint32{unix.SYS_PWRITE64, unix.SYS_FALLOCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FSTATFS}

// The kernel's struct seccomp_notif.
type notification struct {
	id      uint64
	pid     uint32
	_       uint32
	syscall uint32
	_       uint32
	_       uint64
	args    [6]uint64
}

// The kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// Attach puts the disk under every process that the calling thread starts from now on. The
// goroutine must be locked to that thread for good, and write no files itself.
func (d *Disk) Attach() error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // Loads the call's number.
	for _, number := range intercepted {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("disk faults need seccomp notifications (Linux 5.8 or later): %w", errno)
	}
	go d.serve(listener(fd))
	return nil
}

type listener int

func (l listener) ioctl(request uintptr, arg unsafe.Pointer) bool {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg)); errno != unix.EINTR {
			return errno == 0
		}
	}
}

// serve answers calls until the thread and all its processes are gone.
func (d *Disk) serve(l listener) {
	var answering sync.WaitGroup
	defer unix.Close(int(l))
	defer answering.Wait()
	for {
		ready := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		n := new(notification)
		if ready[0].Revents&unix.POLLIN != 0 && l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)) {
			answering.Go(func() {
				v := d.decide(l, n)
				l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&v))
			})
		}
	}
}

func (d *Disk) decide(l listener, n *notification) response {
	c := call{
		path:    fmt.Sprintf("/proc/%d/fd/%d", n.pid, n.args[0]),
		pending: func() bool { return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)) },
	}
	var offset, length int64
	switch n.syscall {
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		return response{id: n.id, errno: -int32(d.sync(c))}
	case unix.SYS_FSTATFS:
		return d.describe(n)
	case unix.SYS_FALLOCATE:
		if !d.fits(c, int64(n.args[2]+n.args[3])) {
			return response{id: n.id, errno: -int32(syscall.ENOSPC)}
		}
	case unix.SYS_PWRITE64:
		if offset, length = int64(n.args[3]), int64(n.args[2]); !d.fits(c, offset+length) {
			return response{id: n.id, errno: -int32(syscall.ENOSPC)}
		}
	}
	content := sync.OnceValue(func() []byte { return readMemory(n.pid, n.args[1], length) })
	refusal, tear := d.write(c, offset, length, content)
	if tear {
		if file, err := os.OpenFile(c.path, os.O_WRONLY, 0); err == nil {
			_, _ = file.WriteAt(content()[:length/2], offset)
			_ = file.Close()
		}
		_ = syscall.Kill(int(n.pid), syscall.SIGKILL)
		refusal = syscall.EIO
	}
	if refusal != 0 {
		return response{id: n.id, errno: -int32(refusal)}
	}
	return response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
}

// describe answers fstatfs. As on NFS, the best size for a write is not the unit that space is counted in.
func (d *Disk) describe(n *notification) response {
	capacity, free := d.space()
	if capacity == 0 {
		return response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	}
	stat := unix.Statfs_t{Bsize: 1 << 20, Frsize: sectorSize, Blocks: uint64(capacity / sectorSize), Bavail: uint64(free / sectorSize)}
	if memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", n.pid), os.O_WRONLY, 0); err == nil { // Or else the process is gone.
		_, _ = memory.WriteAt(unsafe.Slice((*byte)(unsafe.Pointer(&stat)), unsafe.Sizeof(stat)), int64(n.args[1]))
		_ = memory.Close()
	}
	return response{id: n.id}
}

// readMemory gives nil if the process is gone.
func readMemory(pid uint32, address uint64, length int64) []byte {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return nil
	}
	defer memory.Close()
	content := make([]byte, length)
	if _, err := memory.ReadAt(content, int64(address)); err != nil {
		return nil
	}
	return content
}
