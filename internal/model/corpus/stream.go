package corpus

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/model/text"
)

// blockBytes is how much of the data is held and shuffled at once.
const blockBytes = 8 << 20

// ErrOtherData says that a position is not in this stream.
var ErrOtherData = errors.New("the data, its --window or its --seed is not what it was")

// A Stream gives the examples of a file or a folder of any size without end, in an order that a seed fixes.
// The last tenth of its first block is held out. One goroutine uses it.
type Stream struct {
	reader     reader
	files      []dataFile
	seed       uint64
	blockBytes int

	rows mixer
	at   Position
	// block is nil until the block that at names is loaded, and ended says that it is its epoch's last.
	block   []Example
	ended   bool
	heldOut []Example
	first   Example
	summary Summary
	// counted is how many blocks the summary covers.
	counted int
	// told is how many omissions were known when the summary or its news was last due.
	told omitted
}

// A Position is the place of a stream's next example.
type Position struct {
	// Data hashes the files' names and sizes, the window and the seed.
	Data    string `json:"data"`
	Epoch   int    `json:"epoch"`
	Block   int    `json:"block"`
	Example int    `json:"example"`
}

// OpenStream checks the first block as Read would. In later ones, a row or the rest of a file that cannot be used is left out,
// so that it ends no run: a run cannot resume on mended data.
func OpenStream(path string, codec *text.Codec, window int, seed uint64) (*Stream, error) {
	return openStream(path, codec, window, seed, blockBytes)
}

func openStream(path string, codec *text.Codec, window int, seed uint64, blockBytes int) (_ *Stream, err error) {
	s := &Stream{seed: seed, blockBytes: blockBytes, summary: Summary{Name: path}}
	if s.reader, err = newReader(codec, window); err != nil {
		return nil, err
	}
	if s.files, s.summary.OtherFiles, err = listFiles(path); err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, f := range s.files {
		_, _ = fmt.Fprintln(hash, f.name, f.size, window, seed) // A hash takes any write.
	}
	s.at.Data = hex.EncodeToString(hash.Sum(nil)[:16])
	shuffle(s.files, seed, 0)
	s.rows.waiting = s.files
	if err := s.load(); err != nil {
		s.Close()
		return nil, err
	}
	s.told = s.summary.omitted()
	return s, nil
}

func shuffle[T any](list []T, seed, stream uint64) {
	rand.New(rand.NewPCG(seed, stream)).Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

// eachRow visits those of the next block, and notes the files that are damaged.
func (s *Stream) eachRow(summary *Summary, visit func(row) error) error {
	for size := 0; size < s.blockBytes; {
		row, err := s.rows.next()
		if s.ended = errors.Is(err, io.EOF); s.ended {
			return nil
		}
		// A disk's failure may pass, and to go on without the file would change the order.
		if _, isDisks := errors.AsType[*fs.PathError](err); err != nil && !isDisks && s.at.Block > 0 {
			summary.abandon(err)
			continue
		}
		if err == nil {
			size += len(row.text)
			err = visit(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) load() error {
	summary := &Summary{Name: s.summary.Name}
	if s.at.Block >= s.counted {
		summary, s.counted = &s.summary, s.at.Block+1
	}
	block := []Example{}
	s.block = nil
	err := s.eachRow(summary, func(row row) error {
		examples, err := s.reader.read(row, summary)
		if err != nil && s.at.Block == 0 {
			return row.fail(err)
		}
		if block = append(block, examples...); err != nil {
			summary.leaveOut(row, "that could not be read")
		}
		return nil
	})
	if summary.Partial = !s.ended; err != nil {
		return err
	}
	if s.at.Block == 0 {
		if err := summary.checkEnough(); err != nil {
			return err
		}
		s.first = block[0]
		block, s.heldOut = splitEnd(block)
	}
	shuffle(block, s.seed, 1+uint64(s.at.Epoch)<<32+uint64(s.at.Block))
	s.block = block
	return nil
}

// Next returns the next example. After an error, only Seek can go on.
func (s *Stream) Next() (Example, error) {
	for s.at.Example >= len(s.block) {
		if s.at.Block, s.at.Example = s.at.Block+1, 0; s.ended {
			s.at.Epoch, s.at.Block = s.at.Epoch+1, 0
			s.rewind()
		}
		if err := s.load(); err != nil {
			return Example{}, err
		}
	}
	s.at.Example++
	return s.block[s.at.Example-1], nil
}

func (s *Stream) rewind() {
	s.rows.close()
	s.rows.waiting, s.block = s.files, nil
}

// Position is that of the example which Next would return.
func (s *Stream) Position() Position { return s.at }

// Seek goes to a position. It reads the blocks before it, but does not tokenize them.
func (s *Stream) Seek(to Position) error {
	if to.Data != s.at.Data || min(to.Epoch, to.Block, to.Example) < 0 {
		return ErrOtherData
	}
	loaded := s.block != nil && to.Epoch == s.at.Epoch && to.Block == s.at.Block
	if s.at = to; loaded {
		return nil
	}
	s.rewind()
	for range to.Block {
		if err := s.eachRow(&Summary{}, func(row) error { return nil }); err != nil {
			return err
		}
		if s.ended {
			return ErrOtherData
		}
	}
	return s.load()
}

// HeldOut returns examples that Next never does: all of them if most is 0, or else an even spread of about most tokens.
func (s *Stream) HeldOut(most int) (examples []Example) {
	tokens := 0
	for _, e := range s.heldOut {
		tokens += len(e.Tokens)
	}
	if most <= 0 || tokens <= most {
		return slices.Clone(s.heldOut)
	}
	n := max(len(s.heldOut)*most/tokens, 1)
	for i := range n {
		examples = append(examples, s.heldOut[i*len(s.heldOut)/n])
	}
	return examples
}

// First returns the data's first example.
func (s *Stream) First() Example { return s.first }

// Summary covers the blocks that have been read so far.
func (s *Stream) Summary() Summary { return s.summary }

// News says what has been left out, if that has grown since the stream opened or last had news: by a file, to twice the rows, or at all by the data's end.
func (s *Stream) News() string {
	now := s.summary.omitted()
	if now == s.told || now.files == s.told.files && now.rows < 2*s.told.rows && !s.ended {
		return ""
	}
	s.told = now
	return printable.Line(strings.Join(s.summary.omissions(), " "))
}

// Close closes the files.
func (s *Stream) Close() { s.rows.close() }
