package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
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
// the stack or the memory, which no recover survives.
func audit(path string) (err error) {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := checkMagic(f); err != nil {
		return err
	}
	db, err := openBolt(path, true) // Takes the lock and picks the meta page, but follows no pointer.
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	tx, err := db.Begin(false)
	if err != nil {
		return err
	}
	size, meta := tx.Size(), uint64(tx.ID()%2)
	info, err := f.Stat()
	if err = errors.Join(err, tx.Rollback()); err != nil {
		return err
	}
	switch {
	case db.Info().PageSize != pageBytes:
		return errForeign
	case info.Size() < size:
		return corrupt("the file has %d of its %d bytes", info.Size(), size)
	}
	a := auditor{file: f, claimed: make([]bool, size/pageBytes)}
	return guarded(func() error { return a.run(meta) })
}

var errForeign = fmt.Errorf("%w: the file is not a keyload store", ErrFormat)

func checkMagic(f *os.File) error {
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
	file    *os.File
	claimed []bool // By page: it is free, or part of the tree.
	leaves  int
}

type page struct {
	kind  uint16
	count int
	bytes int    // Of the page and its overflow pages.
	data  []byte // Of a leaf, only as far as its elements go.
}

func (p page) element(i int) []byte { return p.data[pageHeaderBytes+i*elementBytes:] }

func (a *auditor) run(metaPage uint64) error {
	meta, err := a.read(metaPage, pageBytes)
	if err != nil {
		return err
	}
	if err := a.freelist(native.Uint64(meta[metaFreeOffset:])); err != nil {
		return err
	}
	top, err := a.page(native.Uint64(meta[metaRootOffset:]))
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
		a.leaves++
		return true, nil
	}
	aboveLeaves := false
	for i := 0; i < p.count && err == nil; i++ {
		child := native.Uint64(p.element(i)[8:])
		if aboveLeaves && a.leaves >= auditedLeaves {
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
	if id < 2 || id >= uint64(len(a.claimed)) || a.claimed[id] {
		return corrupt("page %d is out of range, or has two owners", id)
	}
	a.claimed[id] = true
	return nil
}

func (a *auditor) read(id uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := a.file.ReadAt(data, int64(id)*pageBytes)
	return data, err
}
