package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"regexp"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/model/modelfile"
)

const (
	maxHeader    = 128 << 20 // Llama 3's has 8 MB
	maxParts     = 1000
	maxModelDims = 4
)

// Model is a model's open file, or all the parts of a split one.
type Model struct {
	Settings *Settings
	Tensors  map[string]Stored
	files    []*os.File
}

// Stored is a tensor on disk. Dimensions after the first count as rows, and a
// type that is not supported has no data: the caller knows better what to refuse.
type Stored struct {
	Info
	Data *io.SectionReader
}

// HasMagic reports whether path is a file that starts as GGUF does.
func HasMagic(path string) bool {
	file, _, err := modelfile.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	lead, _ := io.ReadAll(io.LimitReader(file, int64(len(magic))))
	return string(lead) == magic
}

var partSuffix = regexp.MustCompile(`-\d{5}(-of-\d{5}\.(?i:gguf))$`)

// Open indexes a model. Any part of a split one stands for them all.
func Open(path string) (*Model, error) {
	m := &Model{Tensors: map[string]Stored{}}
	if err := m.load(path); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// Close closes the files.
func (m *Model) Close() error {
	var errs []error
	for _, file := range m.files {
		errs = append(errs, file.Close())
	}
	m.files = nil
	return errors.Join(errs...)
}

func (m *Model) load(path string) (err error) {
	if m.Settings, err = m.addPart(path); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	count, given := Get(m.Settings, "split.count", 0), Get(m.Settings, "split.no", 0)
	if count < 2 {
		return nil
	}
	if count > maxParts {
		return fmt.Errorf("%s is one of %d parts, over the limit of %d; join them with llama-gguf-split --merge", path, count, maxParts)
	}
	if !partSuffix.MatchString(path) {
		return fmt.Errorf("%s is one of %d parts; give them their first names again, which end like -00001-of-%05[2]d.gguf", path, count)
	}
	for part := range count {
		if part == given {
			continue
		}
		other := partSuffix.ReplaceAllString(path, fmt.Sprintf("-%05d${1}", part+1))
		settings, err := m.addPart(other)
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%s is missing; download all %d parts into one folder", other, count)
		} else if err != nil {
			return fmt.Errorf("%s: %w", other, err)
		}
		if part == 0 {
			m.Settings = settings
		}
	}
	return nil
}

func (m *Model) addPart(path string) (*Settings, error) {
	file, size, err := modelfile.Open(path)
	if err != nil {
		return nil, err
	}
	m.files = append(m.files, file)
	if size == 0 {
		return nil, errors.New("it is empty; download it again")
	}
	lead, err := mmap.MapRegion(file, int(min(size, maxHeader)), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lead.Unmap() }()
	return m.index(lead, file, size)
}

// index adds the tensors of one file, whose header is in lead.
func (m *Model) index(lead []byte, file io.ReaderAt, size int64) (*Settings, error) {
	if !bytes.HasPrefix(lead, []byte(magic)) {
		return nil, errors.New("this is not a GGUF file; download it again")
	}
	r := &reader{rest: lead[len(magic):]}
	switch v := r.uint32(); {
	case r.err != nil, v == 2, v == version: // version 3 only added big-endian files
	case bits.ReverseBytes32(v) == version:
		return nil, errors.New("big-endian GGUF is not supported; download the little-endian file")
	default:
		return nil, fmt.Errorf("GGUF version %d is not supported, only 2 and 3; convert the model again", v)
	}
	count := r.bounded("number of tensors", maxTensors)
	settings := r.settings(r.bounded("number of metadata keys", maxMetadata))
	infos, offsets := make([]Info, count), make([]uint64, count)
	for i := range count {
		infos[i], offsets[i] = r.info(maxModelDims), r.uint64()
	}
	alignment := int64(Get(settings, alignmentKey, usualAlignment))
	if bits.OnesCount64(uint64(alignment)) != 1 || uint64(alignment) > maxHeader {
		r.fail(fmt.Errorf("%s must be a power of two", alignmentKey))
	}
	if errors.Is(r.err, errTruncated) && size > maxHeader {
		return nil, fmt.Errorf("its header is over the limit of %d MiB; download it again, or choose another model", maxHeader>>20)
	}
	end := int64(len(lead) - len(r.rest))
	start := end + -end&(alignment-1)
	for i := 0; i < count && r.err == nil; i++ {
		info, offset := infos[i], start+int64(min(offsets[i], uint64(size)))
		if _, seen := m.Tensors[info.Name]; seen {
			r.fail(fmt.Errorf("tensor %.80q appears twice", info.Name))
		} else if offset+info.Size() > size {
			r.fail(errTruncated)
		}
		m.Tensors[info.Name] = Stored{info, io.NewSectionReader(file, offset, info.Size())}
	}
	if r.err != nil {
		return nil, fmt.Errorf("%w; download it again", r.err)
	}
	return settings, nil
}
