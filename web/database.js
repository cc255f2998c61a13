// The browser's IndexedDB, as one table of records by key.

const NAME = "synod";
const TABLE = "conversations";

/** @type {Promise<IDBDatabase> | null} */
let connection = null;

/** Asks for no version, so that it opens whichever a later release has left. */
function connect() {
  const forget = () => (connection = null);
  if (!connection) {
    connection = new Promise((resolve, reject) => {
      const request = indexedDB.open(NAME);
      request.onupgradeneeded = () => request.result.createObjectStore(TABLE);
      request.onerror = () => reject(request.error);
      request.onsuccess = () => {
        const database = request.result;
        database.onclose = forget;
        database.onversionchange = () => {
          database.close();
          forget();
        };
        resolve(database);
      };
    });
    connection.catch(forget);
  }
  return connection;
}

/**
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(table: IDBObjectStore, fail: (error: unknown) => void) => T} work
 * @returns {Promise<T>} once the transaction has committed
 */
async function transact(mode, work) {
  const transaction = (await connect()).transaction(TABLE, mode);
  return new Promise((resolve, reject) => {
    const result = work(transaction.objectStore(TABLE), reject);
    transaction.oncomplete = () => resolve(result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** @returns {Promise<[IDBValidKey, unknown][]>} */
export async function readAll() {
  const [keys, values] = await transact("readonly", (table) => [
    table.getAllKeys(),
    table.getAll(),
  ]);
  return keys.result.map((key, i) => [key, values.result[i]]);
}

/** @param {IDBValidKey} key @returns {Promise<unknown>} undefined if there is no such record */
export async function read(key) {
  return (await transact("readonly", (table) => table.get(key))).result;
}

/**
 * Reads and writes a record in one transaction, which no other tab can come between.
 * @param {IDBValidKey} key
 * @param {(stored: any) => unknown} change  gives the new record, or throws to keep the old
 */
export async function update(key, change) {
  await transact("readwrite", (table, fail) => {
    const request = table.get(key);
    request.onsuccess = () => {
      try {
        table.put(change(request.result), key);
      } catch (error) {
        fail(error);
      }
    };
  });
}

/** @param {IDBValidKey} key */
export async function remove(key) {
  await transact("readwrite", (table) => table.delete(key));
}
