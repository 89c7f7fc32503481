//! The Python frames of this thread, from the interpreter that the process has.

use super::location::Frame;
use ferry_cabi::{Library, symbols};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

type Object = *mut c_void;

symbols! {
    /// CPython has them since 3.9.
    Python {
        Py_IsInitialized() -> c_int;
        PyGILState_Ensure() -> c_int;
        PyGILState_Release(c_int);
        PyThreadState_Get() -> *mut c_void;
        PyThreadState_GetFrame(*mut c_void) -> Object;
        PyFrame_GetBack(Object) -> Object;
        PyFrame_GetCode(Object) -> Object;
        PyFrame_GetLineNumber(Object) -> c_int;
        PyObject_GetAttrString(Object, *const c_char) -> Object;
        PyUnicode_EncodeFSDefault(Object) -> Object;
        PyBytes_AsString(Object) -> *const c_char;
        PyErr_Clear();
        Py_DecRef(Object);
    }
}

/// Innermost first. It takes the interpreter's lock, which mpi4py gives up during a call on a window.
pub fn frames(most: usize) -> Vec<Frame> {
    static PYTHON: LazyLock<Option<Python>> =
        LazyLock::new(|| Python::resolve(|name| ferry_cabi::find(&Library::this(), name)).ok());
    let mut frames = Vec::new();
    // SAFETY: the interpreter runs, its lock is held, and each new reference is released after its last use.
    unsafe {
        let Some(python) = PYTHON.as_ref().filter(|it| (it.Py_IsInitialized)() != 0) else {
            return frames;
        };
        let state = (python.PyGILState_Ensure)();
        let mut frame = (python.PyThreadState_GetFrame)((python.PyThreadState_Get)());
        while !frame.is_null() && frames.len() < most {
            let (code, line) =
                ((python.PyFrame_GetCode)(frame), (python.PyFrame_GetLineNumber)(frame));
            let [file, function] = [c"co_filename", c"co_name"].map(|name| python.text(code, name));
            frames.push(Frame::Python { file, line: line as u32, function });
            let outer = (python.PyFrame_GetBack)(frame);
            [code, std::mem::replace(&mut frame, outer)]
                .into_iter()
                .for_each(|it| (python.Py_DecRef)(it));
        }
        (python.Py_DecRef)(frame);
        (python.PyGILState_Release)(state);
    }
    frames
}

impl Python {
    /// # Safety
    /// The interpreter's lock must be held, and the object be alive.
    unsafe fn text(&self, object: Object, attribute: &CStr) -> String {
        // SAFETY: null is only released, which does nothing, and the bytes are copied before that.
        unsafe {
            let string = (self.PyObject_GetAttrString)(object, attribute.as_ptr());
            let bytes =
                if string.is_null() { string } else { (self.PyUnicode_EncodeFSDefault)(string) };
            let text = (!bytes.is_null())
                .then(|| CStr::from_ptr((self.PyBytes_AsString)(bytes)).to_string_lossy().into());
            [string, bytes].into_iter().for_each(|it| (self.Py_DecRef)(it));
            text.unwrap_or_else(|| ((self.PyErr_Clear)(), String::new()).1)
        }
    }
}
