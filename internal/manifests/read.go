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
var extensions = []string{"yaml", "yml", "json"}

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
	fs.StringArrayVarP(&o.Paths, "filename", "f", nil, "A YAML or JSON file, a folder of them, or - for standard input. It can be repeated.")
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
		if files = lists.AppendNew(files, inside...); err != nil {
			errs = append(errs, err)
		}
	}
	objects := 0
	for _, file := range files {
		name, content, err := readFile(file, stdin)
		if err != nil {
			errs = append(errs, err)
		}
		objects += content.objects
		for _, service := range content.services {
			service.Namespace = cmp.Or(service.Namespace, o.Namespace, metav1.NamespaceDefault)
			if o.AllTypes || service.Spec.Type == v1.ServiceTypeLoadBalancer {
				found = append(found, Manifest{Service: service, File: name})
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
func (o Options) filesAt(path string) (files []string, err error) {
	if info, err := os.Stat(path); path == stdinPath || err != nil || !info.IsDir() {
		return []string{path}, nil
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (!o.Recursive || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains(extensions, strings.ToLower(strings.TrimPrefix(filepath.Ext(name), "."))):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = errors.New("the folder has no .yaml, .yml or .json file")
	}
	if err != nil {
		return files, fmt.Errorf("%s: %w", path, err)
	}
	return files, nil
}

func readFile(path string, stdin io.Reader) (name string, found content, err error) {
	var data []byte
	if name = path; path == stdinPath {
		name = "standard input"
		data, err = textfile.ReadAll(stdin)
	} else {
		data, err = textfile.Read(path)
	}
	if err != nil {
		return name, content{}, err
	}
	if found, err = parse(data); err != nil {
		return name, content{}, fmt.Errorf("%s: %w", name, err)
	}
	return name, found, nil
}
