package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/transform/mesh"
)

// rememberedFlags say how a peer runs. Those that can hold a secret (--rpc, and --http with its key) are not written down.
var rememberedFlags = []string{"listen", "announce", "rotate", "threads", "device", "gpu-layers", "memory", "wire", "draft", "no-speculation", "learn", "drain"}

// settings keeps the flags that were typed for a folder's peer, for its later starts. A variable lasts by itself, and is not kept.
type settings struct {
	dir          folder.Dir
	stored, next map[string][]string
	recalled     []string // as they would be typed
	damaged      bool
}

// recall sets each flag that neither the command line nor a variable has set, unless forget is true.
func recall(flags *pflag.FlagSet, dir folder.Dir, forget bool) (*settings, error) {
	s := &settings{dir: dir, next: map[string][]string{}}
	if err := dir.ReadIfPresent(folder.Settings, &s.stored); forget && errors.Is(err, folder.ErrDamaged) {
		s.stored, s.damaged = nil, true
	} else if err != nil {
		return nil, err
	}
	for _, name := range rememberedFlags {
		flag, stored := flags.Lookup(name), s.stored[name]
		switch list, isList := flag.Value.(pflag.SliceValue); {
		case console.IsTyped(flag) && flag.Value.String() == flag.DefValue:
		case console.IsTyped(flag) && isList:
			s.next[name] = list.GetSlice()
		case console.IsTyped(flag):
			s.next[name] = []string{flag.Value.String()}
		case forget || stored == nil:
		case flag.Changed:
			s.next[name] = stored
		default:
			s.next[name] = stored
			for _, value := range stored {
				if flags.Set(name, value) != nil {
					return nil, dir.Damaged(folder.Settings, fmt.Errorf("--%s cannot be %q", name, value))
				}
				s.recalled = append(s.recalled, "--"+name+"="+printable.ShellWord(printable.Line(value)))
			}
		}
	}
	return s, nil
}

// explain adds to an error the flags that the user cannot see on the command line.
func (s *settings) explain(err error) error {
	if err == nil || len(s.recalled) == 0 || errors.Is(err, folder.ErrInUse) || errors.Is(err, folder.ErrRetired) || errors.Is(err, mesh.ErrRival) {
		return err
	}
	return fmt.Errorf("%w (this folder remembers %s; pass --forget to start without)", err, strings.Join(s.recalled, " "))
}

// save comes after a start that has worked, so that a mistake is not kept.
func (s *settings) save() error {
	if !s.damaged && maps.EqualFunc(s.stored, s.next, slices.Equal) {
		return nil
	}
	return s.dir.Write(folder.Settings, s.next)
}
