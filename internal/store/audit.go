package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"go.etcd.io/bbolt"
)

// The parts of bbolt's file format, version 2, that the audit reads.
const (
	boltMagic        = 0xED0CDAED
	pageHeaderBytes  = 16
	elementBytes     = 16
	metaRootOffset   = 32
	metaFreeOffset   = 48
	branchPage       = 0x01
	leafPage         = 0x02
	freelistPage     = 0x10
	longFreelist     = 0xFFFF
	subBucketElement = 0x01
)

// auditedLeaves keeps opening quick whatever the file's size. Branches are always audited.
const auditedLeaves = 4096

var native = binary.NativeEndian

// audit looks for the damage that checksums on values cannot catch: a pointer to a freed page,
// which may hold an older but valid block, and loops and lengths that would make bbolt exhaust
// the stack or the memory, which no recover survives. It returns the free pages.
//
// Given those of the checkpoint before, it reads only the branches written since. bbolt leaves a
// stale pointer in a branch that it rewrites, if a key there was damaged.
func (f *file) audit(tx *bbolt.Tx, freeBefore pageSet) (free pageSet, err error) {
	info, err := f.handle.Stat()
	switch {
	case err != nil:
		return nil, err
	case f.db.Info().PageSize != pageBytes:
		return nil, errForeign
	case info.Size() < tx.Size():
		return nil, corrupt("the file has %d of its %d bytes", info.Size(), tx.Size())
	}
	pages := uint64(tx.Size() / pageBytes)
	a := auditor{file: f.handle, pages: pages, claimed: make(pageSet, pages/64+1), freeBefore: freeBefore}
	if freeBefore == nil {
		a.leaves = auditedLeaves
	}
	err = guarded(func() error {
		meta, err := a.read(uint64(tx.ID()%2), pageBytes)
		if err != nil {
			return err
		}
		if err := a.freelist(native.Uint64(meta[metaFreeOffset:])); err != nil {
			return err
		}
		free = slices.Clone(a.claimed)
		free[pages/64] |= ^uint64(0) << (pages % 64)
		return a.bucket(native.Uint64(meta[metaRootOffset:]))
	})
	return free, err
}

// pageSet has a bit for each page of a file. All pages past its end count as members.
type pageSet []uint64

func (s pageSet) has(id uint64) bool { return id/64 >= uint64(len(s)) || s[id/64]>>(id%64)&1 == 1 }

var errForeign = fmt.Errorf("%w: the file is not a keyload store", ErrFormat)

// checkMagic tells a foreign file from a damaged one, and keeps bbolt from formatting an empty one.
func checkMagic(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	head := make([]byte, 2*pageBytes)
	n, err := f.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	blank := n <= pageHeaderBytes+4 && bytes.Count(head[:8], []byte{0}) == 8
	switch {
	case !blank && native.Uint32(head[pageHeaderBytes:]) != boltMagic && native.Uint32(head[pageBytes+pageHeaderBytes:]) != boltMagic:
		return errForeign
	case n < len(head):
		return corrupt("the file has only %d bytes", n)
	}
	return nil
}

type auditor struct {
	file       *os.File
	pages      uint64
	claimed    pageSet // Free, or part of the tree.
	freeBefore pageSet
	leaves     int // How many more to read.
}

type page struct {
	kind  uint16
	count int
	bytes int    // Of the page and its overflow pages.
	data  []byte // Of a leaf, only as far as its elements go.
}

func (p page) element(i int) []byte { return p.data[pageHeaderBytes+i*elementBytes:] }

func (a *auditor) bucket(rootPage uint64) error {
	top, err := a.page(rootPage)
	if err != nil {
		return err
	}
	element := top.element(0)
	name := element[native.Uint32(element[4:]):]
	if top.kind != leafPage || top.count != 1 || native.Uint32(element) != subBucketElement || !bytes.HasPrefix(name, bucketName) {
		return fmt.Errorf("%w, or %w", errForeign, ErrCorrupt)
	}
	bucket := name[len(bucketName):]
	if root := native.Uint64(bucket); root != 0 {
		_, err = a.tree(root)
	} else if native.Uint16(bucket[16+8:]) != leafPage { // A small bucket has its one page inline.
		err = corrupt("the inline page is no leaf")
	}
	return err
}

func (a *auditor) freelist(id uint64) error {
	p, err := a.page(id)
	if err != nil {
		return err
	}
	if p.kind != freelistPage {
		return corrupt("page %d is not the list of free pages", id)
	}
	count, ids := uint64(p.count), p.data[pageHeaderBytes:]
	if count == longFreelist {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for i := range count {
		if err := a.claim(native.Uint64(ids[i*8:])); err != nil {
			return err
		}
	}
	return nil
}

// tree audits a page and all below it, and reports whether it is a leaf.
func (a *auditor) tree(id uint64) (leaf bool, err error) {
	p, err := a.page(id)
	if err != nil {
		return false, err
	}
	if !p.holdsItsElements() {
		return false, corrupt("page %d is malformed", id)
	}
	if p.kind == leafPage {
		a.leaves--
		return true, nil
	}
	aboveLeaves := false
	for i := 0; i < p.count && err == nil; i++ {
		child := native.Uint64(p.element(i)[8:])
		if aboveLeaves && a.leaves <= 0 || !a.freeBefore.has(child) {
			err = a.claim(child)
		} else {
			aboveLeaves, err = a.tree(child)
		}
	}
	return false, err
}

// holdsItsElements checks that keys and values follow each other, and end within the page.
func (p page) holdsItsElements() bool {
	end := pageHeaderBytes + p.count*elementBytes
	for i := range p.count {
		fields, size := p.element(i), 0
		if p.kind == leafPage {
			fields, size = fields[4:], int(native.Uint32(fields[12:]))
		}
		if pageHeaderBytes+i*elementBytes+int(native.Uint32(fields)) != end {
			return false
		}
		end += int(native.Uint32(fields[4:])) + size
	}
	return (p.kind == leafPage || p.kind == branchPage) && p.count > 0 && end <= p.bytes
}

func (a *auditor) page(id uint64) (page, error) {
	if err := a.claim(id); err != nil {
		return page{}, err
	}
	data, err := a.read(id, pageBytes)
	if err != nil {
		return page{}, err
	}
	if native.Uint64(data) != id {
		return page{}, corrupt("page %d has another's number", id)
	}
	overflow := uint64(native.Uint32(data[12:]))
	for i := range overflow {
		if err := a.claim(id + 1 + i); err != nil {
			return page{}, err
		}
	}
	p := page{kind: native.Uint16(data[8:]), count: int(native.Uint16(data[10:])), bytes: int(overflow+1) * pageBytes, data: data}
	if overflow > 0 && (p.kind != leafPage || pageHeaderBytes+p.count*elementBytes > pageBytes) {
		p.data, err = a.read(id, p.bytes)
	}
	return p, err
}

func (a *auditor) claim(id uint64) error {
	// INVARIANT(pages-have-one-owner): A file whose tree reaches a free page, or one page twice, is refused.
	if id < 2 || id >= a.pages || a.claimed.has(id) {
		return corrupt("page %d is out of range, or has two owners", id)
	}
	a.claimed[id/64] |= 1 << (id % 64)
	return nil
}

func (a *auditor) read(id uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := a.file.ReadAt(data, int64(id)*pageBytes)
	return data, err
}
