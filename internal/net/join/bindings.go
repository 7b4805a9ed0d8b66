package join

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// A binding's file has all of it in its name, INVITE.KEY.STAGE.json, so that damage to the file cannot free the invite.
func bindingName(b custody.Binding) string {
	return fmt.Sprintf("%s.%s.%d.json", b.Invite, b.Subject, b.Stage)
}

// A spare has the same name but for this ending, so that the loss of one file cannot free the invite either.
const spareEnding = ".spare"

func spareName(b custody.Binding) string {
	return strings.TrimSuffix(bindingName(b), ".json") + spareEnding
}

func parseBindingName(name string) (b custody.Binding, ok bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 4 {
		return b, false
	}
	var errs [3]error
	b.Invite, errs[0] = peer.Decode(parts[0])
	b.Subject, errs[1] = peer.Decode(parts[1])
	b.Stage, errs[2] = strconv.Atoi(parts[2])
	return b, errors.Join(errs[:]...) == nil
}

func bindingFile(name string) folder.Name {
	return folder.Name(filepath.Join(string(folder.Bindings), name))
}

func saveBinding(dir folder.Dir, b custody.Binding) error {
	if err := dir.Write(bindingFile(bindingName(b)), b); err != nil {
		return err
	}
	addMissingFile(dir, b)
	return nil
}

// addMissingFile writes whichever of a binding's two files is not there. The other is durable, so a failure can wait for the next start.
func addMissingFile(dir folder.Dir, b custody.Binding) {
	for _, name := range []folder.Name{bindingFile(bindingName(b)), bindingFile(spareName(b))} {
		if !dir.Has(name) {
			data, _ := json.Marshal(b)
			_ = os.WriteFile(dir.Path(name), data, 0o600)
		}
	}
}

// OpenBindings gives an entry its record of used invites, before anything else shows that it has run.
// So an entry that has run and has none has lost it.
func OpenBindings(dir folder.Dir) error {
	if dir.Has(folder.Ledger+"/db") && !dir.Has(folder.Bindings) {
		if err := dir.SetAside(folder.Bindings); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir.Path(folder.Bindings), 0o700)
}

// Bindings lists the invites that an entry has bound.
func Bindings(dir folder.Dir) (bindings []custody.Binding, err error) {
	if err := OpenBindings(dir); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir.Path(folder.Bindings))
	if err != nil {
		return nil, err
	}
	seen := map[custody.Binding]bool{}
	for _, file := range files {
		if ending := filepath.Ext(file.Name()); ending != ".json" && ending != spareEnding {
			continue
		}
		binding, ok := parseBindingName(file.Name())
		if !ok {
			if binding, ok, err = migrateBinding(dir, bindingFile(file.Name())); err != nil {
				return nil, err
			}
		}
		if ok && !seen[binding] {
			seen[binding] = true
			addMissingFile(dir, binding)
			bindings = append(bindings, binding)
		}
	}
	return bindings, nil
}

// migrateBinding renames a file that an earlier release named by a hash. A damaged one is set aside for the whole record.
func migrateBinding(dir folder.Dir, name folder.Name) (b custody.Binding, ok bool, err error) {
	if err = dir.Read(name, &b); errors.Is(err, folder.ErrDamaged) || err == nil && (b.Invite == "" || b.Subject == "") {
		return b, false, os.Rename(dir.Path(name), dir.Path(folder.Bindings.Aside()))
	} else if err != nil {
		return b, false, err
	}
	return b, true, os.Rename(dir.Path(name), dir.Path(bindingFile(bindingName(b))))
}
