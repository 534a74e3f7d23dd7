-- What each owner stores, for its quota. A row of format 1 counts from its next write.

ALTER TABLE tasks ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD COLUMN owner BLOB;
ALTER TABLE records ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;

CREATE TABLE usage (owner BLOB PRIMARY KEY, bytes INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE VIEW charge (owner, bytes) AS SELECT NULL, NULL;
CREATE TRIGGER charge INSTEAD OF INSERT ON charge WHEN new.owner IS NOT NULL AND new.bytes != 0 BEGIN
    INSERT INTO usage VALUES (new.owner, new.bytes) ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER usage_emptied AFTER UPDATE ON usage WHEN new.bytes = 0 BEGIN
    DELETE FROM usage WHERE owner = new.owner;
END;

CREATE TRIGGER task_charged AFTER INSERT ON tasks BEGIN
    INSERT INTO charge VALUES (new.owner, new.bytes);
END;
CREATE TRIGGER task_resized AFTER UPDATE ON tasks BEGIN
    INSERT INTO charge VALUES (new.owner, new.bytes - old.bytes);
END;
CREATE TRIGGER task_refunded AFTER DELETE ON tasks BEGIN
    INSERT INTO charge VALUES (old.owner, -old.bytes);
END;

CREATE TRIGGER record_charged AFTER INSERT ON records BEGIN
    INSERT INTO charge VALUES (new.owner, new.bytes);
END;
CREATE TRIGGER record_replaced AFTER UPDATE ON records BEGIN
    INSERT INTO charge VALUES (new.owner, new.bytes), (old.owner, -old.bytes);
END;
CREATE TRIGGER record_refunded AFTER DELETE ON records BEGIN
    INSERT INTO charge VALUES (old.owner, -old.bytes);
END;
