package folder

import "golang.org/x/sys/windows"

// Free returns how many bytes this user may still write to the folder's disk.
func (d Dir) Free() (int64, error) {
	name, err := windows.UTF16PtrFromString(string(d))
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}
