package sharestore

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/transform/refresh"
)

// A file is its body, a label in JSON, the label's length and checksum, and the magic. The label comes after the body so
// that a share can be written as it is made, and is mapped from the start of a page.
const (
	magic     = "gimbal\x00\x01"
	tailBytes = 4 + 4 + len(magic)
	maxLabel  = 64 << 10
	// Linux caches a file in pieces as large as its writes, and a share in huge pages is multiplied faster.
	hugePage = 2 << 20

	shareExt     = ".share"
	stepExt      = ".step"
	temporaryExt = ".tmp"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged")
)

type label struct {
	Seat   int            `json:"seat"`
	Record refresh.Record `json:"record"`
	Sum    uint32         `json:"sum"` // of the body
}

func fileName(epoch refresh.Epoch, ext string) string { return fmt.Sprintf("%x%s", epoch[:], ext) }

// A Writer writes one share. Nothing of it counts until Finish.
type Writer struct {
	path   string
	label  label
	file   *os.File
	buffer *bufio.Writer
}

// Create begins a seat's share in a folder that no Store has open. It is how a deal is written.
func Create(dir string, seat int, record refresh.Record) (*Writer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return create(filepath.Join(dir, fileName(record.Epoch(), shareExt)), seat, record)
}

func create(path string, seat int, record refresh.Record) (*Writer, error) {
	file, err := os.OpenFile(path+temporaryExt, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	return &Writer{path: path, label: label{Seat: seat, Record: record}, file: file, buffer: bufio.NewWriterSize(file, hugePage)}, nil
}

func (w *Writer) Write(data []byte) (int, error) {
	w.label.Sum = crc32.Update(w.label.Sum, castagnoli, data)
	return w.buffer.Write(data)
}

// Finish returns once the share is on disk under its own name.
func (w *Writer) Finish() error {
	defer w.Discard()
	text, err := json.Marshal(w.label)
	if err != nil {
		return err
	}
	tail := binary.BigEndian.AppendUint32(text, uint32(len(text)))
	tail = binary.BigEndian.AppendUint32(tail, crc32.Checksum(text, castagnoli))
	_, _ = w.buffer.Write(append(tail, magic...)) // Flush has the error.
	if err := w.buffer.Flush(); err != nil {
		return err
	}
	if err := errors.Join(w.file.Sync(), w.file.Close()); err != nil {
		return err
	}
	if err := os.Rename(w.file.Name(), w.path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(w.path))
}

// Discard removes an unfinished share. After Finish, it does nothing.
func (w *Writer) Discard() {
	_ = w.file.Close()
	_ = os.Remove(w.file.Name()) // Open removes what is left.
}

// parse splits a file. It checks the label, but not the body.
func parse(data []byte) (l label, body []byte, err error) {
	end := len(data) - tailBytes
	if end < 0 || string(data[end+8:]) != magic {
		return l, nil, errDamaged
	}
	length := binary.BigEndian.Uint32(data[end:])
	if length > maxLabel || int(length) > end {
		return l, nil, errDamaged
	}
	body, text := data[:end-int(length):end-int(length)], data[end-int(length):end]
	if crc32.Checksum(text, castagnoli) != binary.BigEndian.Uint32(data[end+4:]) || json.Unmarshal(text, &l) != nil || l.Record.Check() != nil {
		return l, nil, errDamaged
	}
	return l, body, nil
}

// A mapped file is off the Go heap.
type mapped struct {
	label
	epoch     refresh.Epoch
	body      []byte
	memory    mmap.MMap
	borrowers sync.WaitGroup
}

func openMapped(path string) (*mapped, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if size, err := file.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	} else if size == 0 { // It cannot be mapped.
		return nil, errDamaged
	}
	m := &mapped{}
	if m.memory, err = mmap.Map(file, mmap.RDONLY, 0); err != nil {
		return nil, err
	}
	if m.label, m.body, err = parse(m.memory); err == nil && !m.isWhole() {
		err = errDamaged
	}
	if err != nil {
		m.close()
		return nil, err
	}
	m.epoch = m.Record.Epoch()
	return m, nil
}

func (m *mapped) isWhole() bool { return crc32.Checksum(m.body, castagnoli) == m.Sum }

func (m *mapped) share() refresh.Share { return refresh.Share{Record: m.Record, Sum: m.Sum} }

func (m *mapped) close() {
	m.borrowers.Wait()
	_ = m.memory.Unmap() // It fails only for memory that is not mapped.
}
