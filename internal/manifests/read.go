package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

const stdinPath = "-"

// extensions are those of the files that are read in a folder.
var extensions = []string{".yaml", ".yml", ".json"}

// Options say which files to read.
type Options struct {
	Paths     []string
	Recursive bool
	// Namespace is for the Services that name none.
	Namespace string
	// AllTypes has Read return the Services that are not LoadBalancers too, since one may replace a Service that is.
	AllTypes bool
}

// AddFlags declares the flags, which are kubectl's.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringArrayVarP(&o.Paths, "filename", "f", nil,
		"A YAML or JSON file, a folder of them, or - for standard input. It can be repeated.")
	fs.BoolVarP(&o.Recursive, "recursive", "R", true, "Read the folders inside a folder too.")
	fs.StringVarP(&o.Namespace, "namespace", "n", "", "Namespace of the Services in those files that name none.")
}

// Manifest is a Service, and the file that it is in.
type Manifest struct {
	*v1.Service
	File string
}

// Read returns the LoadBalancer Services of all files that can be read, in order, and an error for each of the others.
func (o Options) Read(stdin io.Reader) (found []Manifest, errs []error) {
	var files []string
	for _, path := range o.Paths {
		inside, err := o.filesAt(path)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
		files = lists.AppendNew(files, inside...)
	}
	objects := 0
	for _, file := range files {
		content, err := readFile(file, stdin)
		if err != nil {
			errs = append(errs, err)
		}
		objects += content.objects
		for _, service := range content.services {
			service.Namespace = cmp.Or(service.Namespace, o.Namespace, metav1.NamespaceDefault)
			if o.AllTypes || service.Spec.Type == v1.ServiceTypeLoadBalancer {
				found = append(found, Manifest{Service: service, File: displayName(file)})
			}
		}
	}
	// A command that failed earlier in a pipe leaves empty input, which must not pass for a clean chart.
	if objects == 0 && len(errs) == 0 {
		errs = append(errs, fmt.Errorf("there is no Kubernetes object in -f %s", strings.Join(o.Paths, ", ")))
	}
	return found, errs
}

// filesAt returns a file itself, or the manifests in a folder. Hidden folders, such as .git, are left out.
func (o Options) filesAt(path string) ([]string, error) {
	if path == stdinPath || !isFolder(path) {
		return []string{path}, nil
	}
	var files []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			hidden := strings.HasPrefix(entry.Name(), ".")
			if name != "." && (hidden || !o.Recursive) {
				return fs.SkipDir
			}
			return nil
		}
		if slices.Contains(extensions, strings.ToLower(filepath.Ext(name))) {
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		return nil, errors.New("the folder has no .yaml, .yml or .json file")
	}
	return files, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func readFile(path string, stdin io.Reader) (content, error) {
	var data []byte
	var err error
	if path == stdinPath {
		data, err = textfile.ReadAll(displayName(path), stdin)
	} else {
		data, err = textfile.Read(path)
	}
	if err != nil {
		return content{}, err
	}
	found, err := parse(data)
	if err != nil {
		return content{}, fmt.Errorf("%s: %w", displayName(path), err)
	}
	return found, nil
}

func displayName(path string) string {
	if path == stdinPath {
		return "standard input"
	}
	return path
}
