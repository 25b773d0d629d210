package format1

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"sort"
)

// The parts of bbolt's file format, version 2, that a store of format 1 used. bbolt itself would map
// the whole file, and follow a damaged pointer until the stack overflows.
const (
	boltMagic    = 0xED0CDAED
	pageBytes    = 4096
	headerBytes  = 16
	elementBytes = 16
	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	longFreelist = 0xFFFF

	maxDepth     = 32
	maxPageBytes = 256 << 20
	cacheBytes   = 16 << 20
)

var native = binary.NativeEndian

// bucket reads the one bucket of a bbolt file.
type bucket struct {
	file  io.ReaderAt
	pages uint64
	free  map[uint64]uint64 // A bit for each page.
	root  *page

	cache       map[uint64]*page
	cached      int
	bytesPassed int64
}

type page struct {
	leaf     bool
	elements []element
}

type element struct {
	key, value []byte
	child      uint64
}

func openBucket(file io.ReaderAt, size int64) (*bucket, error) {
	b := &bucket{file: file, free: map[uint64]uint64{}, cache: map[uint64]*page{}}
	meta, err := b.newestMeta()
	if err != nil {
		return nil, err
	}
	if b.pages = native.Uint64(meta[40:]); b.pages > uint64(size)/pageBytes {
		return nil, corrupt("the file is cut short")
	}
	if err := b.readFreelist(native.Uint64(meta[32:])); err != nil {
		return nil, err
	}
	top, err := b.page(native.Uint64(meta[16:]))
	if err != nil {
		return nil, err
	}
	header := top.elements[0].value
	if string(top.elements[0].key) != "keyload" || len(header) < 16 {
		return nil, corrupt("the bucket is missing")
	}
	if root := native.Uint64(header); root != 0 {
		b.root, err = b.page(root)
	} else { // A small bucket has its one page inline.
		b.root, err = parsePage(header[16:])
	}
	return b, err
}

func (b *bucket) newestMeta() (newest []byte, err error) {
	both := make([]byte, 2*pageBytes)
	if _, err := b.file.ReadAt(both, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, meta := range [][]byte{both[headerBytes:], both[pageBytes+headerBytes:]} {
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:56])
		valid := native.Uint32(meta) == boltMagic && native.Uint32(meta[8:]) == pageBytes && native.Uint64(meta[56:]) == sum.Sum64()
		if valid && (newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:])) {
			newest = meta
		}
	}
	if newest == nil {
		return nil, corrupt("neither meta page is valid")
	}
	return newest, nil
}

func (b *bucket) readFreelist(id uint64) error {
	data, err := b.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(data[10:])), data[headerBytes:]
	if count == longFreelist {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(data[8:]) != freelistPage || count > uint64(len(ids))/8 {
		return corrupt("page %d is not the list of free pages", id)
	}
	for i := range count {
		id := native.Uint64(ids[8*i:])
		b.free[id/64] |= 1 << (id % 64)
	}
	return nil
}

// read returns a page with its overflow pages.
func (b *bucket) read(id uint64) ([]byte, error) {
	// INVARIANT(migration-reads-no-free-page): A freed page may hold older blocks whose checksums still match.
	if id < 2 || id >= b.pages || b.free[id/64]>>(id%64)&1 == 1 {
		return nil, corrupt("page %d is out of range, or free", id)
	}
	data := make([]byte, pageBytes)
	if _, err := b.file.ReadAt(data, int64(id)*pageBytes); err != nil {
		return nil, err
	}
	overflow := uint64(native.Uint32(data[12:]))
	if native.Uint64(data) != id || id+overflow >= b.pages || overflow*pageBytes > maxPageBytes {
		return nil, corrupt("page %d is malformed", id)
	}
	data = append(data, make([]byte, overflow*pageBytes)...)
	b.bytesPassed += int64(len(data))
	_, err := b.file.ReadAt(data[pageBytes:], int64(id+1)*pageBytes)
	return data, err
}

func (b *bucket) page(id uint64) (*page, error) {
	if p := b.cache[id]; p != nil {
		return p, nil
	}
	data, err := b.read(id)
	if err != nil {
		return nil, err
	}
	if b.cached += len(data); b.cached > cacheBytes {
		b.cache, b.cached = map[uint64]*page{}, len(data)
	}
	p, err := parsePage(data)
	b.cache[id] = p
	return p, err
}

func parsePage(data []byte) (*page, error) {
	if len(data) < headerBytes {
		return nil, corrupt("malformed page")
	}
	kind, count := native.Uint16(data[8:]), int(native.Uint16(data[10:]))
	if kind != leafPage && kind != branchPage || count == 0 || headerBytes+count*elementBytes > len(data) {
		return nil, corrupt("malformed page")
	}
	p := &page{leaf: kind == leafPage, elements: make([]element, count)}
	for i := range p.elements {
		from := data[headerBytes+i*elementBytes:]
		fields, child, size := from, native.Uint64(from[8:]), 0
		if p.leaf {
			fields, child, size = from[4:], 0, int(native.Uint32(from[12:]))
		}
		start := int(native.Uint32(fields))
		end := start + int(native.Uint32(fields[4:]))
		if end+size > len(from) {
			return nil, corrupt("malformed page")
		}
		p.elements[i] = element{from[start:end], from[end : end+size], child}
	}
	return p, nil
}

// errEnough ends a walk.
var errEnough = errors.New("enough")

// walk visits the keys from one on, until visit returns an error.
func (b *bucket) walk(from []byte, visit func(key, value []byte) error) error {
	if err := b.walkPage(b.root, 0, from, visit); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

func (b *bucket) walkPage(p *page, depth int, from []byte, visit func(key, value []byte) error) (err error) {
	if depth == maxDepth {
		return corrupt("the pages form a loop")
	}
	i := sort.Search(len(p.elements), func(i int) bool { return bytes.Compare(p.elements[i].key, from) >= 0 })
	if !p.leaf && (i == len(p.elements) || !bytes.Equal(p.elements[i].key, from)) {
		i = max(i-1, 0)
	}
	for ; i < len(p.elements) && err == nil; i++ {
		var child *page
		if e := p.elements[i]; p.leaf {
			err = visit(e.key, e.value)
		} else if child, err = b.page(e.child); err == nil {
			// Only the first child can have keys before from, so each later one makes progress.
			err, from = b.walkPage(child, depth+1, from, visit), nil
		}
	}
	return err
}

// seek returns the first key from one on, or nil.
func (b *bucket) seek(from []byte) (key, value []byte, err error) {
	err = b.walk(from, func(k, v []byte) error {
		key, value = k, v
		return errEnough
	})
	return key, value, err
}
