package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
)

// Badger meets a damaged file with a panic in a goroutine of its own, or drops rows in silence.
// So its files are read here first, with no lock and no memory map.

// ErrDamaged is in the error for a database that must be rebuilt.
var ErrDamaged = errors.New("is damaged")

const (
	logHeaderBytes = 20 // an encryption key's ID, which is zero here, and a nonce
	keyIDBytes     = 8
	versionBytes   = 8 // at the end of each key
	discardBytes   = 1 << 20
)

// An inspection is what can be read from a database's files.
type inspection struct {
	path   string
	rows   map[string]versioned
	newest uint64 // version
	kept   int    // how often a row was news
	// damage is the first that was found. failure says that the files could not be judged.
	damage, failure error
}

type versioned struct {
	version uint64
	value   []byte
}

// inspect reads every file. The database is known to have once reached the given version.
func inspect(path string, reached uint64) *inspection {
	in := &inspection{path: path, rows: map[string]versioned{}}
	files, err := os.ReadDir(path)
	if !errors.Is(err, fs.ErrNotExist) {
		in.note("", err)
	}
	listed := in.listedTables()
	for _, file := range files {
		switch name := file.Name(); {
		case filepath.Ext(name) == ".mem" || filepath.Ext(name) == ".vlog":
			in.note(name, in.read(name, in.readLog))
		case name == "DISCARD":
			in.note(name, in.read(name, checkDiscard))
		case name == badger.KeyRegistryFileName:
			in.note(name, in.read(name, checkKeyRegistry))
		}
	}
	in.readTables(listed)
	kept := in.kept
	for _, file := range files {
		if name := file.Name(); filepath.Ext(name) == ".sst" && !slices.Contains(listed, name) {
			_ = in.read(name, in.readTable) // A kill leaves a half-written table, which is no damage.
		}
	}
	if in.kept > kept {
		in.note(badger.ManifestFilename, errors.New("it leaves out a table"))
	}
	if in.newest < reached {
		in.note("", errors.New("its newest rows are missing"))
	}
	return in
}

// inspectTables is enough before a compaction, and is safe while Badger writes.
func inspectTables(path string) error {
	in := &inspection{path: path, rows: map[string]versioned{}}
	in.readTables(in.listedTables())
	return cmp.Or(in.failure, in.damage)
}

func (in *inspection) note(name string, err error) {
	switch {
	case err == nil:
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		in.failure = cmp.Or(in.failure, fmt.Errorf("reading the ledger: %w", err))
	default:
		in.damage = cmp.Or(in.damage, damaged(filepath.Join(in.path, name), err))
	}
}

func damaged(path string, cause error) error {
	if failure, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = failure.Err
	}
	return fmt.Errorf("%s %w (%w)", path, ErrDamaged, cause)
}

func (in *inspection) read(name string, parse func([]byte) error) error {
	data, err := os.ReadFile(filepath.Join(in.path, name))
	if err != nil {
		return err
	}
	return parse(data)
}

func (in *inspection) listedTables() (names []string) {
	file, err := os.Open(filepath.Join(in.path, badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var manifest badger.Manifest
	if err == nil {
		if manifest, _, err = badger.ReplayManifestFile(file, 0, smallOptions(in.path)); err != nil {
			err = errors.New("it does not parse") // Badger's advice does not apply.
		}
		_ = file.Close()
	}
	in.note(badger.ManifestFilename, err)
	for _, id := range slices.Sorted(maps.Keys(manifest.Tables)) {
		names = append(names, table.IDToFilename(id))
	}
	return names
}

func (in *inspection) readTables(names []string) {
	for _, name := range names {
		in.note(name, in.read(name, in.readTable))
	}
}

func (in *inspection) keep(key, value []byte) {
	name, version := string(y.ParseKey(key)), y.ParseTs(key)
	if in.newest = max(in.newest, version); version > in.rows[name].version {
		in.rows[name], in.kept = versioned{version, value}, in.kept+1
	}
}

var errChecksum = errors.New("a checksum does not match")

// readTable keeps the rows that come before the first bad block.
func (in *inspection) readTable(data []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = errChecksum
		}
	}()
	t, err := table.OpenInMemoryTable(data, 0, &table.Options{ChkMode: verifyBlocks})
	if err != nil {
		return errChecksum
	}
	rows := t.NewIterator(table.NOCACHE)
	defer func() { _ = rows.Close() }()
	count := uint32(0)
	for rows.Rewind(); rows.Valid(); rows.Next() {
		in.keep(rows.Key(), rows.Value().Value)
		count++
	}
	if count != t.KeyCount() {
		return errChecksum
	}
	return nil
}

// readLog keeps every whole entry of a write-ahead log or a value log, even those after a bad one. The rest must be zeros.
func (in *inspection) readLog(data []byte) (err error) {
	if len(data) == 0 {
		return nil
	}
	if len(data) < logHeaderBytes || !isZero(data[:keyIDBytes]) {
		err = errors.New("its header is wrong")
	}
	used := len(bytes.TrimRight(data, "\x00"))
	for at := logHeaderBytes; at < used; {
		key, value, size := logEntry(data[at:])
		if size == 0 {
			err, size = errChecksum, 1
		} else {
			in.keep(key, value)
		}
		at += size
	}
	return err
}

// logEntry parses two bytes of flags, the lengths of the key and the value, an expiry, the key, the value and a CRC.
// The size is zero if there is no such entry.
func logEntry(data []byte) (key, value []byte, size int) {
	const maxKey = 256
	var numbers [3]uint64
	at := 2
	for i := range numbers {
		width := 0
		if numbers[i], width = binary.Uvarint(data[min(at, len(data)):]); width <= 0 {
			return nil, nil, 0
		}
		at += width
	}
	if numbers[0] <= versionBytes || numbers[0] > maxKey || numbers[1] > maxRowBytes || numbers[2] != 0 {
		return nil, nil, 0
	}
	middle := at + int(numbers[0])
	end := middle + int(numbers[1])
	if end+crc32.Size > len(data) || crc32.Checksum(data[:end], y.CastagnoliCrcTable) != binary.BigEndian.Uint32(data[end:]) {
		return nil, nil, 0
	}
	return data[at:middle], data[middle:end], end + crc32.Size
}

// checkDiscard expects no statistics, since no value is in a value log.
func checkDiscard(data []byte) error {
	if len(data) != 0 && len(data) != discardBytes || !isZero(data) {
		return errors.New("it should hold only zeros")
	}
	return nil
}

func checkKeyRegistry(data []byte) error {
	const nonceBytes = 16
	if len(data) < nonceBytes || string(data[nonceBytes:]) != "Hello Badger" {
		return errors.New("it does not parse")
	}
	return nil
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// decode returns the newest version of each row.
func (in *inspection) decode() (rows Rows) {
	for _, key := range slices.Sorted(maps.Keys(in.rows)) {
		if key != "" {
			in.note("", rows.add(key[0], in.rows[key].value))
		}
	}
	return rows
}
